"""Estimates of the time that a call takes on an MI355X. None of them is a measurement."""

from dataclasses import dataclass

# About the share by which nine estimates in ten were off at most, for kernels left out of the fit.
MODEL_ERROR = 0.15


@dataclass(frozen=True)
class Parts:
    """Where an estimated time goes."""

    # Starting kernels and torch operators, and the timer's own cost.
    launches_ns: float = 0.0
    # Issuing instructions, and waiting for LDS.
    issue_ns: float = 0.0
    memory_ns: float = 0.0
    # What would be saved if the work were spread evenly over all compute units.
    idle_ns: float = 0.0

    @property
    def total_ns(self) -> float:
        return self.launches_ns + self.issue_ns + self.memory_ns + self.idle_ns


@dataclass(frozen=True)
class Estimate:
    time_ns: float
    # How far it may be off, as a share of itself.
    error: float = MODEL_ERROR
    # Why the error is above the model's own.
    doubts: tuple[str, ...] = ()
    # The range goes no lower: for one call, what an empty kernel or the memory alone would take.
    floor_ns: float = 0.0

    @property
    def range_ns(self) -> tuple[float, float]:
        low_ns = max(self.time_ns * (1 - self.error), self.floor_ns)
        return low_ns, self.time_ns * (1 + self.error)

    def is_close_to(self, other: "Estimate") -> bool:
        """Whether the two are too close to estimate which is the faster."""
        low, high = sorted((self.time_ns, other.time_ns))
        return high <= low * (1 + max(self.error, other.error))


@dataclass(frozen=True)
class CallEstimate(Estimate):
    parts: Parts = Parts()
    # Equal for calls of one case that run the same machine code on the same grids.
    signature: str = ""
