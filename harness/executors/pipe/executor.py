"""The pipe executor. Only the workers run on the other machine; scheduling stays here.

So finished rounds are not lost if the connection drops. The remaining jobs then end as `unchecked`,
because all the rounds of a comparison must come from one device.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from harness.core.errors import NoVerdict
from harness.core.jobs import FoundGpu, Job, Outcome
from harness.core.progress import Progress
from harness.executors.executor import Comparison, ExecutorOptions, Observer
from harness.executors.libraries import upgrade_advice
from harness.executors.pipe.connection import Connection, Pipe, Ready
from harness.executors.pool import PoolExecutor
from harness.executors.process import Worker


class PipeExecutor(PoolExecutor):
    def __init__(
        self,
        name: str,
        open_pipe: Callable[[], Pipe],
        options: ExecutorOptions,
        idle_limit_s: float | None = None,
    ) -> None:
        """The pipe is opened when it is first needed.

        With `idle_limit_s`, it is closed after so long without a job, and opened again later.
        """
        super().__init__(options.workers, options.progress)
        self._name, self._open_pipe = name, open_pipe
        self._idle_limit_s = idle_limit_s
        self._idle_timer: threading.Timer | None = None
        # How many `_connected` blocks are open.
        self._users = 0
        self._connection: Connection | None = None
        self._machine: Ready | None = None
        self._gpu: FoundGpu | None = None

    def gpu(self) -> FoundGpu | None:
        machine = self._facts()
        if missing := [name for name, version in machine.versions.items() if not version]:
            raise NoVerdict(
                f"{machine.python} on {self._name} has no {' and no '.join(missing)}. "
                "Install what is missing there, or name another Python, as in "
                "`--on ssh:HOST:/path/to/bin/python`."
            )
        if machine.has_gpu_driver and not self._gpu:
            with self._connected():
                self._gpu = self._describe_gpu()
        return self._gpu

    def warm_up(self, emulated: bool) -> None:
        with self._connected() as connection:
            connection.send("warm up", emulated=emulated)

    def forget_lost_connection(self) -> None:
        if (connection := self._connection) and connection.fault:
            self.close()

    def run_all(
        self, jobs: Sequence[Job], observe: Observer = lambda *_: None
    ) -> Iterator[tuple[int, Outcome]]:
        if jobs:
            with self._connected():
                yield from super().run_all(jobs, observe)

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        with self._connected():
            return super().compare(comparison, progress)

    def close(self) -> None:
        self._stop_idle_timer()
        self._disconnect()

    def _start(self, job: Job) -> Worker:
        assert self._connection
        return self._connection.start(job)

    def _cores(self) -> int:
        return self._facts().cores

    def _facts(self) -> Ready:
        if self._machine:
            return self._machine
        with self._connected() as connection:
            return connection.machine

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        self._stop_idle_timer()
        self._users += 1
        try:
            yield self._connection or self._connect()
        finally:
            self._users -= 1
            if self._idle_limit_s and not self._users:
                self._idle_timer = threading.Timer(self._idle_limit_s, self._disconnect)
                self._idle_timer.daemon = True
                self._idle_timer.start()

    def _connect(self) -> Connection:
        self._progress.step("")  # ssh may ask for a password on the terminal
        self._progress.note(f"Running on {self._name}.")
        connection = self._connection = Connection(self._open_pipe(), self._name)
        self._machine = connection.machine
        if connection.sent_code:
            self._progress.note(f"Copied this version of the harness to {self._name}.")
        for library, version in connection.machine.versions.items():
            if version and (advice := upgrade_advice(library, version)):
                self._progress.note(f"{self._name} has {library} {version}. {advice}")
        if self._gpu:
            self._require_same_gpu(self._gpu)
        return connection

    def _require_same_gpu(self, before: FoundGpu) -> None:
        now = self._describe_gpu()
        if not now or replace(now, device_id=before.device_id) != before:
            self._disconnect()
            raise NoVerdict(
                f"{self._name} had {before.details}, and now has "
                f"{now.details if now else 'no GPU'}. Run the command again."
            )

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _stop_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer.join()
