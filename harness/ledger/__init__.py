"""The SQLite record of checks, timings, versions and uploads, one module a table."""
