"""The far end of the pipe. It starts and stops workers as it is told, and relays what they do.

It decides nothing about a job, and needs only the standard library. When the pipe closes or falls
silent it exits, and each worker's supervisor then ends that worker and all that it started.
"""

import json
import os
import pickle
import select
import sys
import threading
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from harness.core.jobs import Job, SweepJob
from harness.executors.fork_server import warm_up
from harness.executors.libraries import OLDEST_RELEASES
from harness.executors.pipe.framing import HEARTBEAT_S, SILENCE_S, STARTED, encode, split_lines
from harness.executors.process import WorkerProcess, WorkerState, has_gpu_driver, usable_cores
from harness.worker.process.cache_folder import cache_in_use
from harness.worker.process.software import module_version

# A worker's report can change hundreds of times a second. It is relayed at most this often.
UPDATE_S = 0.2


def serve() -> NoReturn:
    with cache_in_use() as cache:
        _Agent(cache).serve()
    os._exit(0)  # a thread may be stuck writing to a dead link


class _Agent:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._sending = threading.Lock()
        # For each running job's number, the event that stops it.
        self._stops: dict[int, threading.Event] = {}

    def serve(self) -> None:
        os.write(sys.stderr.fileno(), STARTED)
        print(flush=True)  # a login script may have printed half a line
        self._send(
            "ready",
            python=sys.executable,
            versions={name: module_version(name) for name in OLDEST_RELEASES},
            cores=usable_cores(),
            has_gpu_driver=has_gpu_driver(),
        )
        for message in map(json.loads, split_lines(_input())):
            if message["type"] == "start":
                job = _on_this_clock(pickle.loads(b64decode(message["job"])), message["sent_at"])
                self._stops[message["number"]] = threading.Event()
                threading.Thread(target=self._run, args=(message["number"], job)).start()
            elif message["type"] == "stop" and (stop := self._stops.get(message["number"])):
                stop.set()
            elif message["type"] == "warm up":
                warm_up(message["emulated"], self._cache)

    def _run(self, number: int, job: Job) -> None:
        with closing(WorkerProcess(job, self._cache)) as worker:
            sent = WorkerState()
            while not (state := worker.poll()).ended and not self._stops[number].is_set():
                changed = state.report_json != sent.report_json
                if state.elapsed_s - sent.elapsed_s >= (UPDATE_S if changed else HEARTBEAT_S):
                    self._send("state", number=number, state=vars(state))
                    sent = state
            left = worker.stop()
        del self._stops[number]
        self._send("exit", number=number, exit=vars(left))

    def _send(self, kind: str, **fields: object) -> None:
        line = encode(kind, **fields)
        with self._sending, suppress(OSError):  # `serve` notices a closed pipe
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


def _input() -> Iterator[bytes]:
    while select.select([0], [], [], SILENCE_S)[0] and (chunk := os.read(0, 1 << 20)):
        yield chunk


def _on_this_clock(job: Job, sent_at: float) -> Job:
    """Convert the job's deadline to this machine's clock, which may differ from the sender's."""
    if isinstance(job, SweepJob) and job.stop_at:
        return replace(job, stop_at=job.stop_at - sent_at + time.time())
    return job
