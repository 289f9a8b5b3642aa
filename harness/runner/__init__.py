"""Runs jobs in worker processes, and turns a crash or a hang there into a finding."""
