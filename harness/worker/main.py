"""The parent of all workers: `python -m harness.worker.main SOCKET_FD`.

Importing torch takes longer than many jobs, so it is done here, once, and each worker is a fork.
This process never touches a GPU or a variant, and it ends when the harness closes the socket.
"""

import contextlib
import gc
import os
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import NoReturn

_LONGEST_PATH = 4096


def main() -> None:
    requests = socket.socket(fileno=int(sys.argv[1]))
    with contextlib.suppress(Exception):  # a worker meets the same error, and can report it
        import harness.worker.tasks  # noqa: F401
    from harness.worker.job import run_job

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        path, descriptors, _, _ = socket.recv_fds(requests, _LONGEST_PATH, 3)
        if not path:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            folder = Path(os.fsdecode(path))
            _fork_worker(folder, *descriptors)
            run_job(folder)
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_worker(folder: Path, lifeline: int, stdout: int, stderr: int) -> None:
    """Return in the worker, which leads a new process group. This process stays to supervise it."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker = os.fork()
    with contextlib.suppress(OSError):  # both sides do this, and either may be first
        os.setpgid(worker, 0)
    if worker:
        os.close(stdout)
        os.close(stderr)
        _supervise(worker, socket.socket(fileno=lifeline), folder)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for descriptor in (lifeline, stdout, stderr):
        os.close(descriptor)
    os.chdir(folder)


def _supervise(worker: int, lifeline: socket.socket, folder: Path) -> NoReturn:
    """End the worker's group when it exits, when the harness asks, or when the harness is gone."""

    def end_group() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)

    def listen() -> None:
        with contextlib.suppress(OSError):
            while lifeline.recv(1):
                end_group()
        end_group()

    listener = threading.Thread(target=listen)
    listener.start()
    # Left unreaped until the end, so that its id cannot pass to another process.
    ended = os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert ended
    end_group()
    status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
    with contextlib.suppress(OSError):
        lifeline.send(str(status).encode())
    listener.join()
    os.waitpid(worker, 0)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
