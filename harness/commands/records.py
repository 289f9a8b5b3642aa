"""The ledger's results for the workspace's problem.

What another server said, such as a test server, says nothing about the one in use, and is left out.
"""

from harness.commands.context import Context
from harness.core.results import Check, Environment, Timing, Where
from harness.ledger.checks import latest_checks
from harness.ledger.timings import find_timings
from harness.popcorn.account import server_url


def known_checks(context: Context) -> dict[str, list[Check]]:
    """For each source hash, its newest check in each environment, newest first."""
    server = server_url()
    return {
        digest: [check for check in checks if _applies(check.environment, server)]
        for digest, checks in latest_checks(context.ledger, context.problem.digest).items()
    }


def known_timings(context: Context, gpu: str | None = None) -> list[Timing]:
    """The timings on one GPU, or on all of them, oldest first."""
    server = server_url()
    timings = find_timings(context.ledger, context.problem.digest, gpu)
    return [timing for timing in timings if _applies(timing.environment, server)]


def _applies(environment: Environment, server: str) -> bool:
    return environment.on is not Where.REMOTE or environment.details == server
