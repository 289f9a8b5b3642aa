"""`harness profile`'s output, as text and as JSON."""

from dataclasses import asdict
from typing import Any

from harness.commands.profile import Profile
from harness.core.paths import short_path
from harness.core.problem import label
from harness.core.profiles import MOST_PROFILED_LAUNCHES
from harness.nsight.bounds import diagnose
from harness.nsight.counters import LaunchCounters, LineCounters
from harness.report.terminal import duration, one_row, print_finding, print_table, quantity, say

SHOWN_LINES = 3
LONGEST_TEXT = 70
# Nsight Compute's names for the commonest stalls, in a programmer's words.
_WAITS_FOR = {
    "long_scoreboard": "a global or local load",
    "short_scoreboard": "shared memory or a special function",
    "mio_throttle": "room in the shared memory queue",
    "lg_throttle": "room in the global memory queue",
    "math_pipe_throttle": "a free arithmetic unit",
    "tex_throttle": "room in the texture queue",
    "dispatch_stall": "its turn to be dispatched",
    "barrier": "a barrier",
    "membar": "a fence",
    "wait": "the previous instruction's result",
    "drain": "its last stores",
    "gmma": "wgmma",
    "imc_miss": "a constant or a kernel argument",
    "no_instructions": "an instruction fetch",
    "branch_resolving": "a branch",
    "sleeping": "a sleep or an mbarrier",
}


def print_profile(profile: Profile) -> None:
    file_name = short_path(profile.variant.path)
    for finding in profile.check.findings:
        print_finding(file_name, finding)
    if not (profile.launches or profile.times or profile.why_no_counters):
        return
    say(f"{profile.variant.name} on the {profile.check.environment.gpu}, {label(profile.spec)}")
    for launch in profile.launches:
        _print_launch(profile, launch)
    if len(profile.launches) == MOST_PROFILED_LAUNCHES:
        say(f"\nOnly the first {MOST_PROFILED_LAUNCHES} launches of a call are profiled.")
    if not profile.launches:
        say(f"There are no counters: {profile.why_no_counters}.\n", "yellow")
        rows = [(_short(each.name), duration(each.time_ns)) for each in profile.times]
        print_table(("kernel", ">time by torch's profiler"), rows)
    if profile.saved:
        say(f"\nSaved {short_path(profile.saved)}, which `ncu-ui` opens.")


def profile_document(profile: Profile) -> dict[str, Any]:
    return {
        "variant": profile.variant.name,
        "case": profile.spec,
        "gpu": profile.check.environment.gpu,
        "verdict": profile.check.verdict,
        "findings": [asdict(finding) for finding in profile.check.findings],
        "times": [asdict(each) for each in profile.times],
        "kernels": [_launch_document(profile, launch) for launch in profile.launches],
        "report": profile.saved,
        "why_no_counters": profile.why_no_counters or None,
    }


def _print_launch(profile: Profile, launch: LaunchCounters) -> None:
    diagnosis = diagnose(launch)
    say(f"\n{_short(launch.kernel)}: {duration(launch.time_ns)}", "bold")
    say(
        f"  launch     {launch.blocks:,} blocks of {launch.threads} threads, {launch.registers} "
        f"registers, {quantity(launch.shared_bytes, 'B')} of shared memory"
    )
    say(
        f"  of peak    memory {launch.memory_percent:.0f}% (DRAM {launch.dram_percent:.0f}%), "
        f"compute {launch.compute_percent:.0f}%"
    )
    limit = f"its {launch.occupancy_limit} limit it to {launch.most_occupancy_percent:.0f}%"
    if launch.most_occupancy_percent >= 100:
        limit = "nothing limits it"
    say(f"  occupancy  {launch.occupancy_percent:.0f}%, and {limit}")
    say(f"  bound      {diagnosis.bound}: {diagnosis.explanation}.", "yellow")
    if diagnosis.line and diagnosis.line.line:
        say(f"  look at    {_place(profile, diagnosis.line)}  {_text(profile, diagnosis.line)}")
    for line, share in _most_stalled(launch):
        reason = _main_stall(line)
        waits_for = _WAITS_FOR.get(reason, reason.replace("_", " "))
        say(
            f"  stalls     {share:4.0%} at {_place(profile, line)}, waiting for {waits_for}  "
            f"{_text(profile, line)}".rstrip()
        )


def _launch_document(profile: Profile, launch: LaunchCounters) -> dict[str, Any]:
    diagnosis = diagnose(launch)
    blamed = diagnosis.line
    return {
        **{name: value for name, value in vars(launch).items() if name != "lines"},
        "bound": diagnosis.bound,
        "explanation": diagnosis.explanation,
        "line": blamed.line if blamed and blamed.line and not blamed.library_file else None,
        "stalls": [
            {
                "file": line.library_file,
                "line": line.line or None,
                "text": _text(profile, line),
                "share": share,
                "reason": _main_stall(line),
            }
            for line, share in _most_stalled(launch)
        ],
    }


def _most_stalled(launch: LaunchCounters) -> list[tuple[LineCounters, float]]:
    """The lines at which most warps were found stalled, each with its share of all stalls."""
    total = sum(line.stalls.total() for line in launch.lines)
    lines = sorted(launch.lines, key=lambda line: -line.stalls.total())[:SHOWN_LINES]
    return [(line, line.stalls.total() / total) for line in lines if line.stalls.total()]


def _main_stall(line: LineCounters) -> str:
    return line.stalls.most_common(1)[0][0]


def _place(profile: Profile, line: LineCounters) -> str:
    if not line.line:
        return "code without line numbers"
    return f"{line.library_file or profile.variant.path.name}:{line.line}"


def _text(profile: Profile, line: LineCounters) -> str:
    lines = profile.variant.source.decode().split("\n")
    is_own = not line.library_file and 0 < line.line <= len(lines)
    return _short(lines[line.line - 1]) if is_own else ""


def _short(text: str) -> str:
    text = one_row(text)
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."
