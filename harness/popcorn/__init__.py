"""The leaderboard server: its rules, its replies, and the two ways to upload to it."""
