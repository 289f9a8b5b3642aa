"""The verdict of KernelGuard, which the server runs on every upload outside test mode."""

import json
import subprocess
import sys

from harness.core.findings import Finding, Kind, error, warning

# A real submission takes under two seconds, but a very long line can take minutes.
TIMEOUT_S = 20


def guard_findings(text: str) -> list[Finding]:
    """An error if KernelGuard would reject the file. Rules that match without that are left out."""
    try:
        finished = subprocess.run(
            # -P: a file in the current folder must not stand in for a module.
            [sys.executable, "-P", "-X", "utf8", "-m", "kernelguard", "--api-mode"],
            input=text.encode(),
            capture_output=True,
            timeout=TIMEOUT_S,
            check=True,
        )
    except subprocess.TimeoutExpired:
        return [_no_verdict(f"took over {TIMEOUT_S} s", "")]
    except subprocess.CalledProcessError as failed:
        return [_no_verdict("failed", failed.stderr.decode(errors="replace")[-1000:])]
    verdict = json.loads(finished.stdout.splitlines()[-1])
    if not verdict["should_filter"]:
        return []
    matches = verdict["matched_patterns"]
    rules = ", ".join(sorted({match["pattern"] for match in matches}))
    return [
        error(
            Kind.KERNELGUARD,
            f"KernelGuard, which screens uploads for cheating, rejects this file ({rules}). "
            "The kernel must do all its work on every call and leave the evaluator alone.",
            detail="\n".join(f"{match['pattern']}: {match['evidence']}" for match in matches),
        )
    ]


def _no_verdict(reason: str, detail: str) -> Finding:
    message = f"KernelGuard {reason} on this file, so whether the server accepts it is not known."
    return warning(Kind.KERNELGUARD_UNKNOWN, message, detail=detail)
