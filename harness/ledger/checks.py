"""The table of checks."""

from collections import defaultdict

from pydantic import TypeAdapter

from harness.core.results import Check, Environment
from harness.ledger.database import Ledger

_CHECK = TypeAdapter(Check)


def add_check(ledger: Ledger, check: Check) -> None:
    ledger.execute(
        "INSERT INTO checks (variant, source_hash, problem_hash, environment, method, body)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (
            check.variant,
            check.source_hash,
            check.problem_hash,
            check.environment.key,
            check.method,
            _CHECK.dump_json(check).decode(),
        ),
    )


def find_check(
    ledger: Ledger, source_hash: str, problem_hash: str, environment: Environment, method: str
) -> Check | None:
    """The newest check of exactly this source, problem, environment and method."""
    row = ledger.execute(
        "SELECT body FROM checks"
        " WHERE problem_hash = ? AND source_hash = ? AND environment = ? AND method = ?"
        " ORDER BY id DESC LIMIT 1",
        (problem_hash, source_hash, environment.key, method),
    ).fetchone()
    return _CHECK.validate_json(row[0]) if row else None


def latest_checks(ledger: Ledger, problem_hash: str) -> dict[str, list[Check]]:
    """For each source hash, its newest check in each environment, newest first."""
    rows = ledger.execute(
        "SELECT body FROM checks WHERE id IN"
        " (SELECT max(id) FROM checks WHERE problem_hash = ? GROUP BY source_hash, environment)"
        " ORDER BY id DESC",
        (problem_hash,),
    )
    checks = defaultdict(list)
    for (body,) in rows:
        check = _CHECK.validate_json(body)
        checks[check.source_hash].append(check)
    return dict(checks)


def last_checked_hashes(ledger: Ledger) -> dict[str, str]:
    """For each variant name, the source hash that it had when it was last checked."""
    return dict(ledger.execute("SELECT variant, source_hash FROM checks ORDER BY id"))
