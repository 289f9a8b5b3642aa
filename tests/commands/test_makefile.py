"""The Makefile's way to each command."""

import subprocess

import pytest

from tests.support.workspaces import forwarded_by_make

TYPED = """-costs $5, "a" 'b' `c` $(shell echo d) \\ * # ; %"""


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        (["run", "VARIANT=a$b", "CASE=4x8", "ARGS=--pdb"], ["a$b", "--case", "4x8", "--pdb"]),
        (["bench", "CASE=4x8 2x2", "ON=gpu"], ["--case", "4x8", "--case", "2x2", "--on", "gpu"]),
        (["inspect", "VARIANT=a", "CASE=n=8 odd=True"], ["a", "--case", "n=8 odd=True"]),
        (["note", "VARIANT=a", f"TEXT={TYPED}", "ARGS=--json"], ["a", "--json", "--", TYPED]),
        (["new", "VARIANT=a", "FROM=b", f"TEXT={TYPED}"], ["a", "--from", "b", "--note", TYPED]),
        (["import", "FROM=old $work", "DRY_RUN=1"], ["old $work", "--dry-run"]),
        (["diff", "VARIANT=a b"], ["a", "b"]),
        (["restore", "VARIANT=a"], ["a"]),
        (["boards"], []),
        (["submit", "ON=ssh:me@box"], ["--on", "ssh:me@box"]),
        (["submit", "ON=emulator"], ["--on", "local"]),
        (["doctor", "ON=modal"], ["--on", "modal"]),
        (["pull", "ARGS=--json"], ["--json"]),
        (["status", "WAIT=1"], ["--wait"]),
        (["list", "VARIANT=fused"], ["fused"]),
        (["new", "VARIANT=x", "DRY_RUN=1"], ["x", "--dry-run"]),
        (["pull", "DRY_RUN=1"], ["--dry-run"]),
        (["note", "VARIANT=x", "TEXT=-O3 $a 'b' *"], ["x", "--", "-O3 $a 'b' *"]),
        (["run", "VARIANT=x", "CASE=4x64x512"], ["x", "--case", "4x64x512"]),
    ],
)
def test_make_forwards_every_setting_as_typed(tmp_path, settings, arguments):
    (tmp_path / "old $work").mkdir()
    assert forwarded_by_make(tmp_path, *settings) == [settings[0], *arguments]


@pytest.mark.parametrize(
    "target", ["bench", "submit", "list", "status", "pull", "report", "doctor"]
)
def test_board_and_tasks_come_before_the_command(tmp_path, target):
    forwarded = forwarded_by_make(tmp_path, target, "BOARD=sort_v2", "TASKS=my $tasks")
    assert forwarded == ["--board", "sort_v2", "--tasks", "my $tasks", target]


@pytest.mark.parametrize(
    ("typed", "named"),
    [("DRYRUN=1", "DRYRUN="), ("mode=test", "mode="), ("DRY_RUN", "DRY_RUN"), ("mine", "mine")],
)
def test_a_typo_stops_make_before_it_submits(tmp_path, capfd, typed, named):
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        forwarded_by_make(tmp_path, "submit", typed)
    assert not stopped.value.output
    assert f"{named} is not understood" in capfd.readouterr().err


def test_environment_variables_several_commands_and_own_targets_are_no_typos(tmp_path):
    variables = "CUDA_VISIBLE_DEVICES=1", "POPCORN_API_URL=http://127.0.0.1:1", "PYTHON=python3"
    assert forwarded_by_make(tmp_path, "bench", "submit", *variables) == ["bench", "submit"]
    assert forwarded_by_make(tmp_path, "--eval=all: bench", "all", "OWN=1") == ["bench"]


def test_make_watch_is_check_with_watch(tmp_path):
    assert forwarded_by_make(tmp_path, "watch", "VARIANT=a") == ["check", "a", "--watch"]
