"""A leaderboard server on 127.0.0.1, for tests and for trying uploads by hand.

It never runs a submission. Every verdict and every time that it gives is synthetic; see `jobs.py`.

    with serve([Board.from_workspace(folder)]) as server:
        write_id(home)
        ...  # run the harness with server.variables
"""

from tests.loopback.server import Server, serve
from tests.loopback.site import CLI_ID, Board, write_id

__all__ = ["CLI_ID", "Board", "Server", "serve", "write_id"]
