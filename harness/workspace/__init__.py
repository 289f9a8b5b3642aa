"""The folder that holds `leaderboard.yaml`: its problem and its variants."""
