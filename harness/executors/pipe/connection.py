"""This machine's end of the pipe: the handshake, and a stand-in for each worker that runs there.

The far machine may be anyone's. All that it sends is validated as JSON of a known shape. Nothing
of it is unpickled, run, or used as a path.
"""

import itertools
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from harness.core.errors import NoVerdict
from harness.core.jobs import Job
from harness.executors.pipe.bundle import archive_line, opening_line
from harness.executors.pipe.framing import HEARTBEAT_S, SILENCE_S, encode, last_line, split_lines
from harness.executors.process import POLL_S, WorkerExit, WorkerState

# Every Python that the harness supports can read this protocol.
_PICKLE_PROTOCOL = 5
# The two minutes that sshd allows for typing a password, and one more for sending the code.
HANDSHAKE_S = 180


class Pipe(Protocol):
    """The standard streams of `python -c LAUNCHER` on another machine. Faults are OSErrors."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> Iterator[bytes]:
        """Its standard output, in pieces of any size, until it ends."""

    def close(self) -> str:
        """End the process. Returns the last line of its standard error."""

    def advice(self) -> str:
        """What to tell the user, once it is closed, if the agent never started."""


class _Message(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")


class _NeedCode(_Message):
    type: Literal["need code"]


class Ready(_Message):
    type: Literal["ready"]
    python: str
    # Of torch and Triton. None if it is not installed.
    versions: dict[str, str | None]
    cores: int = Field(ge=1, le=4096)
    has_gpu_driver: bool


class _State(_Message):
    type: Literal["state"]
    number: int
    state: WorkerState


class _Exit(_Message):
    type: Literal["exit"]
    number: int
    exit: WorkerExit


_GREETING: TypeAdapter[_NeedCode | Ready] = TypeAdapter(_NeedCode | Ready)
_NEWS: TypeAdapter[_State | _Exit] = TypeAdapter(
    Annotated[_State | _Exit, Field(discriminator="type")]
)


class Connection:
    def __init__(self, pipe: Pipe, name: str) -> None:
        """Start the agent."""
        self._pipe, self._name = pipe, name
        # Why it was closed, which may be unknown. None while it is open.
        self._cause: str | None = None
        # The last thing that a login script printed on standard output.
        self._login_output = ""
        self.sent_code = False
        self._closing = threading.Lock()
        self._last_heard = time.monotonic()
        self._lines = split_lines(self._chunks())
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._numbers = itertools.count()
        self.workers: dict[int, RemoteWorker] = {}
        timer = threading.Timer(HANDSHAKE_S, self.close, [f"no answer in {HANDSHAKE_S} s"])
        try:
            timer.start()
            self.machine = self._handshake()
        except OSError as fault:
            self.close()
            message = f"cannot start the harness on {name}: {self._cause or fault}."
            if self._login_output:
                message += f' Its login printed "{self._login_output}".'
            raise NoVerdict(f"{message} {pipe.advice()}") from fault
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()
        for loop in (self._read, self._write):
            threading.Thread(target=loop, daemon=True).start()

    @property
    def fault(self) -> str:
        """Why no more jobs can be run. Empty while they can."""
        if self._cause is None:
            return ""
        lost = f"the connection to {self._name} was lost"
        return f"{lost} ({self._cause})" if self._cause else lost

    def start(self, job: Job) -> "RemoteWorker":
        number = next(self._numbers)
        if not self.workers:  # the agent is silent while it has no job
            self._last_heard = time.monotonic()
        worker = self.workers[number] = RemoteWorker(self, number)
        pickled = pickle.dumps(job, _PICKLE_PROTOCOL)
        self.send("start", number=number, job=pickled, sent_at=time.time())
        return worker

    def send(self, kind: str, **fields: object) -> None:
        """Queue a message, so that a dead link does not block the caller."""
        self._outbox.put(encode(kind, **fields))

    def is_alive(self) -> bool:
        if time.monotonic() - self._last_heard > SILENCE_S:
            self.close(f"nothing came from it for {SILENCE_S} s")
        return not self.fault

    def close(self, cause: str = "") -> None:
        with self._closing:
            if not self.fault:
                said = self._pipe.close()
                self._cause = (cause or said).rstrip(".")

    def _handshake(self) -> Ready:
        with suppress(BrokenPipeError):  # what it printed may say why it has ended
            self._pipe.send(opening_line())
        for line in self._lines:
            try:
                greeting = _GREETING.validate_json(line)
            except ValidationError:
                self._login_output = last_line(line)[:200] or self._login_output
                continue
            if isinstance(greeting, Ready):
                return greeting
            self._login_output = ""  # the login has worked
            self._pipe.send(archive_line())
            self.sent_code = True
        raise OSError("the connection closed")

    def _chunks(self) -> Iterator[bytes]:
        for chunk in self._pipe.receive():
            self._last_heard = time.monotonic()
            yield chunk

    def _read(self) -> None:
        cause = ""
        try:
            for news in map(_NEWS.validate_json, self._lines):
                if worker := self.workers.get(news.number):
                    worker.update(news.state if isinstance(news, _State) else news.exit)
        except ValidationError:
            cause = "it sent something that is not a message of the harness"
        except OSError as fault:
            cause = str(fault)
        self.close(cause)

    def _write(self) -> None:
        with suppress(OSError):  # `_read` finds out too, and learns more of the cause
            while not self.fault:
                try:
                    line = self._outbox.get(timeout=HEARTBEAT_S)
                except Empty:
                    line = encode("heartbeat")
                self._pipe.send(line)


class RemoteWorker:
    def __init__(self, connection: Connection, number: int) -> None:
        self._connection, self._number = connection, number
        self._state = WorkerState()
        self._exit: WorkerExit | None = None
        self._exited = threading.Event()

    def update(self, news: WorkerState | WorkerExit) -> None:
        if isinstance(news, WorkerState):
            self._state = news
        else:
            self._exit = news
            self._exited.set()

    def poll(self) -> WorkerState:
        if self._exited.wait(POLL_S) or not self._connection.is_alive():
            return replace(self._state, ended=True)
        return self._state

    def stop(self) -> WorkerExit:
        self._ask_to_stop()
        while self._connection.is_alive() and not self._exited.wait(POLL_S):
            pass
        lost = WorkerExit(report_json=self._state.report_json, fault=self._connection.fault)
        return self._exit or lost

    def close(self) -> None:
        self._ask_to_stop()
        del self._connection.workers[self._number]

    def _ask_to_stop(self) -> None:
        if not self._exit:
            self._connection.send("stop", number=self._number)
