"""`make BOARD=...` in a clone, and the Makefile and entries that `init` writes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.commands.board_folder import folder_for
from harness.commands.init import init_from_checkout
from harness.core.errors import HarnessError
from harness.core.progress import Silent
from harness.workspace import scaffold
from harness.workspace.folder import find_workspace
from harness.workspace.scaffold import home_files, write_files
from harness.workspace.variants import find_variant
from tests.commands.test_import import commit, git
from tests.loopback import Board, serve, write_id
from tests.support.open_board import NAME, served_board, write_checkout
from tests.support.workspaces import ROOT

ENTRIES = {f"boards/{NAME}/submissions/{name}_v1.py" for name in ("plain", "tuned")}


@pytest.fixture
def clone(tmp_path):
    """What `make` needs of a fresh clone. It borrows this environment as its .venv."""
    names = {"Makefile", ".gitignore", "harness/workspace/commands.mk", *ENTRIES}
    write_files(tmp_path / "clone", home_files() | {n: (ROOT / n).read_bytes() for n in names})
    git(tmp_path / "clone", "init")
    commit(tmp_path / "clone", "A clone", {})
    return tmp_path / "clone"


@pytest.fixture
def checkout(tmp_path):
    return write_checkout(tmp_path / "reference kernels")


@pytest.fixture
def server(tmp_path):
    write_id(tmp_path / "home")
    with serve([served_board()]) as server:
        yield server


def make(folder, server, *settings):
    """The command's JSON. No `harness` is on the PATH."""
    variables = {
        **os.environ,
        **server.variables,
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder.parent / "home"),
        "HARNESS_CACHE": os.environ.get("HARNESS_CACHE", str(ROOT / ".harness" / "cache")),
    }
    command = ["make", "-s", "-o", ".venv/ready", f"BIN={Path(sys.executable).parent}"]
    done = subprocess.run(
        [*command, *settings, "ARGS=--json"], cwd=folder, env=variables, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
    return json.loads(done.stdout)


def ranked(server):
    return [(each.gpu, each.source) for each in server.site.submissions if each.score_s]


def test_the_first_use_fetches_the_task_and_leaves_git_clean(clone, server):
    listed = make(clone, server, "list", f"BOARD={NAME}")["variants"]
    assert [(each["variant"], each["gpus"]) for each in listed] == [
        (name, ["H100"]) for name in ("baseline_v1", "plain_v1", "tuned_v1")
    ]
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=clone) == b""
    server.requests.clear()
    assert make(clone, server, "new", "VARIANT=plain", f"BOARD={NAME}")["variant"] == "plain_v2"
    assert server.requests == []
    status = subprocess.check_output(["git", "status", "--porcelain"], cwd=clone, text=True)
    assert status == f"?? boards/{NAME}/submissions/plain_v2.py\n"


@pytest.mark.parametrize(
    "inside", [".", "problems", "problems/set", "problems/set/add_py", "problems/set/other_py"]
)
def test_any_folder_of_a_checkout_gives_the_boards_own_task(clone, checkout, inside):
    folder = folder_for(clone, NAME, checkout / inside, Silent())
    assert folder == clone / "boards" / NAME
    assert f"description: {NAME}" in (folder / "leaderboard.yaml").read_text()


@pytest.mark.parametrize(
    ("board", "words"), [("vectoradd", f"Did you mean {NAME}"), ("../up", "cannot name a board")]
)
def test_a_wrong_board_makes_nothing(clone, checkout, board, words):
    with pytest.raises(HarnessError, match=words):
        folder_for(clone, board, checkout, Silent())
    assert [path.name for path in (clone / "boards").iterdir()] == [NAME]


def test_a_boards_folder_is_never_taken_for_the_workspace_above_it(
    clone, checkout, server, monkeypatch
):
    monkeypatch.setenv("POPCORN_API_URL", server.url)
    inside = clone / "boards" / NAME / "submissions"
    assert find_workspace(folder_for(inside, None, None, Silent())).problem.board == NAME
    assert folder_for(inside, "other_v2", checkout, Silent()) == clone / "boards" / "other_v2"
    assert folder_for(inside, "amd-mxfp4-mm", None, Silent()) == clone


def test_a_name_from_another_board_gets_that_boards_name(clone):
    with pytest.raises(HarnessError, match=f"for amd-mxfp4-mm. .*BOARD=: {NAME}"):
        find_variant(find_workspace(clone), "tuned")
    with pytest.raises(HarnessError, match="Did you mean fused"):
        find_variant(find_workspace(clone), "fuzed")


def test_init_starts_with_the_entries_a_guide_and_a_working_makefile(tmp_path, checkout, server):
    made = init_from_checkout(tmp_path / "new", checkout, NAME, None)
    for name in ENTRIES:
        entry = made.folder / "submissions" / Path(name).name
        assert entry.read_bytes() == (ROOT / name).read_bytes()
    assert f"`{NAME}`, on the H100" in (made.folder / "AGENTS.md").read_text()
    assert make(made.folder, server, "new", "VARIANT=tuned")["parent"] == "tuned_v1"


def test_init_does_not_take_a_clones_own_files_for_shipped_ones(clone, monkeypatch):
    shipped = home_files(), scaffold.shipped_entries(NAME)
    for folder in (clone, clone / "boards" / NAME):
        (folder / "submissions" / "mine_v1.py").write_text("# The user's own.")
    monkeypatch.setattr(scaffold, "_PACKAGED_HOME", clone)
    assert (home_files(), scaffold.shipped_entries(NAME)) == shipped
    assert [len(files) for files in shipped] == [14, 2]


def test_init_leaves_a_makefile_or_guide_that_is_there(tmp_path, checkout):
    write_files(tmp_path / "new", {"Makefile": b"mine", "AGENTS.md": b"mine"})
    made = init_from_checkout(tmp_path / "new", checkout, NAME, "b200")
    assert {(made.folder / name).read_text() for name in ("Makefile", "AGENTS.md")} == {"mine"}
    assert made.problem.gpu == "B200" and "Makefile, AGENTS.md" in made.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["", "L4"])
def test_make_submit_in_a_clone_reaches_a_ranked_entry(clone, server, gpu):
    (clone / "boards" / NAME / "submissions" / "tuned_v1.py").unlink()
    settings = f"BOARD={NAME}", f"GPU={gpu}"
    results = make(clone, server, "bench", "VARIANT=plain", "ON=emulator", *settings)["results"]
    assert [each["verdict"] for each in results] == ["pass"]
    make(clone, server, "submit", "VARIANT=plain", *settings)
    entry = clone / "boards" / NAME / "submissions" / "plain_v1.py"
    assert ranked(server) == [(gpu or "H100", entry.read_bytes())]


@pytest.mark.slow
def test_make_bench_and_submit_without_a_board_take_the_workspace_at_the_top(clone, server):
    shutil.rmtree(clone / "submissions")
    shutil.rmtree(clone / "boards")
    small = ROOT / "tests" / "data" / "format-2" / "workspace"
    shutil.copytree(small, clone, dirs_exist_ok=True, ignore=shutil.ignore_patterns("state"))
    server.site.boards = [Board.from_workspace(clone)]
    make(clone, server, "bench", "VARIANT=quick", "ON=emulator")
    make(clone, server, "submit", "VARIANT=quick")
    assert ranked(server) == [("MI355X", (small / "submissions" / "quick_v2.py").read_bytes())]
