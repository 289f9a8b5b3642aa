"""What the harness asks of a worker process, and what comes back.

A job carries the text of every file that it needs, so it can run on any machine.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from harness.core.findings import Finding
from harness.core.problem import Flush, Spec
from harness.core.results import CaseResult, CaseTime, Counts, Environment, Where

# In the worker's folder.
JOB_FILE = ".job.json"
REPORT_FILE = ".report.json"


class Task(StrEnum):
    DESCRIBE = "describe"  # name the GPU and the libraries
    TEST = "test"  # the board's test phase, then edge inputs and unlisted shapes
    PROBE = "probe"  # the board's benchmark and ranked phases, as a check
    SURVEY = "survey"  # one checked call a case, going on after a failure
    TIME = "time"  # timed and checked calls with fresh inputs
    SWEEP = "sweep"  # many versions of the file in turn: checked, or with `samples` timed
    OFFICIAL = "official"  # phases of the task's own evaluator
    AUDIT = "audit"  # hold the reference against the library that the board's calls


@dataclass(frozen=True)
class Candidate:
    """One version of the submission in a sweep, and the cases to run it on."""

    source: str
    cases: tuple[Spec, ...]


@dataclass(frozen=True)
class EvalPhase:
    # The evaluator's word for it: `test`, `benchmark` or `leaderboard`.
    name: str
    cases: tuple[Spec, ...]
    timeout_s: float


@dataclass(frozen=True)
class Evaluator:
    """The task's own evaluator, and what to run it on."""

    main: str
    phases: tuple[EvalPhase, ...]
    seed: int | None = None


@dataclass(frozen=True)
class Job:
    task: Task
    on: Where
    # Name to text, the submission included. They are written into the worker's folder.
    files: dict[str, str] = field(default_factory=dict)
    cases: tuple[Spec, ...] = ()
    # For each import or call of the submission.
    timeout_s: float = 180
    written_for: tuple[str, ...] = ()
    probes: str | None = None
    runner_modules: frozenset[str] = frozenset()
    aiter_source: str | None = None
    # TIME and SWEEP only.
    samples: int = 0
    flush: Flush = Flush.LARGE
    official_flush: bool = False
    seed_offset: int = 0
    # SURVEY only: report each launch in full.
    keep_launches: bool = False
    # SWEEP only. After its first case, the worker begins none later than `stop_at` (Unix time).
    candidates: tuple[Candidate, ...] = ()
    stop_at: float | None = None
    # OFFICIAL only.
    evaluator: Evaluator | None = None


class Blame(StrEnum):
    """What it means if the worker dies or hangs in a stage."""

    HARNESS = "harness"  # no verdict
    VARIANT = "variant"  # the file fails
    ADVISORY = "advisory"  # a warning: the board never makes this call


@dataclass(frozen=True)
class Stage:
    text: str
    blame: Blame
    # Counts up, so that two calls with one text are still two stages.
    number: int = 0


@dataclass(frozen=True)
class KernelLaunch:
    """One launch on the emulator, for `harness inspect`."""

    spec: Spec
    kernel: str
    from_standin: bool
    grid: tuple[int, int, int]
    waves_per_group: int
    vgprs: int
    agprs: int
    sgprs: int
    lds_bytes: int
    occupancy: int
    spills: int
    code_bytes: int
    wave_instructions: int
    bytes_read: int
    bytes_written: int
    # Each instruction in program order, with the number of times that waves executed it.
    executed: tuple[tuple[str, int], ...]
    assembly: str


@dataclass(frozen=True)
class Swept:
    """What became of one candidate on one case."""

    # Why it is of no use; None if it ran and was right.
    finding: Finding | None = None
    # The file would not even load, so any row of its table may be the cause.
    at_import: bool = False
    spills: int = 0
    counts: Counts | None = None
    time_ns: float | None = None
    # Loading, compiling and running it.
    spent_s: float = 0.0


@dataclass
class Report:
    """All that a worker has found so far. It saves this at every stage, so a crash loses none."""

    stage: Stage = Stage("starting the worker", Blame.HARNESS)
    finished: bool = False
    environment: Environment | None = None
    device_id: str = ""
    findings: list[Finding] = field(default_factory=list)
    cases: list[CaseResult] = field(default_factory=list)
    times: list[CaseTime] = field(default_factory=list)
    launches: list[KernelLaunch] = field(default_factory=list)
    # In the order of the job's candidates and their cases.
    swept: list[Swept] = field(default_factory=list)
    # Whether the first candidate was reached, so that a crash can be laid at one's door.
    sweeping: bool = False
    floor_ns: float | None = None
    cold_start_s: float = 0.0


@dataclass(frozen=True)
class Outcome:
    """A job's report. A crash or a time-out of the worker is among its findings."""

    report: Report
    stdout: str
    stderr: str
