"""`python -m tests.loopback [WORKSPACE...]`: serve the workspaces' boards until Ctrl-C."""

import argparse
import shlex
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tests.loopback import Board, serve, write_id
from tests.loopback.fake_cli import install

parser = argparse.ArgumentParser(prog="python -m tests.loopback", description=__doc__)
parser.add_argument("workspaces", nargs="*", default=["."], metavar="WORKSPACE")
parser.add_argument("--port", type=int, default=0, help="the default is any free one")
parser.add_argument("--test-quota", type=int, default=6, help="runs an hour")
parser.add_argument("--ranked-quota", type=int, default=1, help="runs an hour")
options = parser.parse_args()

quota = {"test": options.test_quota, "leaderboard": options.ranked_quota}
boards = [Board.from_workspace(folder, quota=quota) for folder in options.workspaces]
with serve(boards, options.port) as server, tempfile.TemporaryDirectory() as home:
    write_id(home)
    install(Path(home, ".local", "bin"))
    print(f"Serving {', '.join(board.name for board in boards)}. Nothing is run: all verdicts and")
    print("times are synthetic. This HOME has an id that the server knows, and a fake popcorn CLI:")
    print(f"  HOME={shlex.quote(home)} POPCORN_API_URL={server.url} harness submit", flush=True)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
