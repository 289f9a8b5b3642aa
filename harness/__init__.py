"""Check, benchmark and upload submissions to GPU MODE kernel leaderboards."""
