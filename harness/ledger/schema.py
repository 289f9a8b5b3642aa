"""The ledger's format. A ledger at version N has had the first N migrations applied.

A released migration never changes; a new format is a new entry. Each row keeps its record as JSON
in `body`, beside the columns that queries filter on.
"""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE checks (
            id INTEGER PRIMARY KEY,
            variant TEXT NOT NULL,
            source_hash TEXT NOT NULL,
            problem_hash TEXT NOT NULL,
            environment TEXT NOT NULL,
            method TEXT NOT NULL,
            body TEXT NOT NULL)""",
        "CREATE INDEX checks_by_source ON checks (problem_hash, source_hash, environment)",
        """CREATE TABLE timings (
            id INTEGER PRIMARY KEY,
            variant TEXT NOT NULL,
            source_hash TEXT NOT NULL,
            problem_hash TEXT NOT NULL,
            gpu TEXT NOT NULL,
            body TEXT NOT NULL)""",
        "CREATE INDEX timings_by_gpu ON timings (problem_hash, gpu)",
        """CREATE TABLE lineage (
            variant TEXT PRIMARY KEY,
            parent TEXT,
            origin TEXT NOT NULL)""",
        """CREATE TABLE uploads (
            id INTEGER PRIMARY KEY,
            variant TEXT NOT NULL,
            source_hash TEXT NOT NULL,
            server TEXT NOT NULL,
            board TEXT NOT NULL,
            state TEXT NOT NULL,
            source BLOB NOT NULL,
            body TEXT NOT NULL)""",
    ),
)
