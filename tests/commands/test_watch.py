"""`check --watch`."""

import signal

import pytest

from tests.checks.test_large_cases import DOUBLE, TIMED, doubling
from tests.commands.test_import import commit, git
from tests.support.workspaces import PLAIN_VARIANT

WRONG_WHEN_TALL = PLAIN_VARIANT.replace("(data)\n", "(data) * (len(data[0]) < 32)\n")
ENDLESS = f"import signal\nsignal.pause()\n{PLAIN_VARIANT}"


def save_by_renaming(path, source):
    draft = path.with_name(".draft")
    draft.write_text(source)
    draft.replace(path)


def read_until(process, words):
    lines = []
    for line in process.stdout:
        lines.append(" ".join(line.split()))
        if words in line:
            return lines
    raise AssertionError(lines, process.stderr.read())


def test_each_save_is_checked_from_the_case_that_last_failed(harness):
    path = harness.add("plain_v1", WRONG_WHEN_TALL)
    process = harness.start("check", "plain", "--watch", "--on", "emulator")
    try:
        lines = read_until(process, "Waiting")
        assert lines[2].endswith("pass test 8x64x512")
        assert lines[-2].startswith("plain_v1: fail on emulated MI355X, 2 of 3 cases passed")

        save_by_renaming(path, "def (")
        assert "[syntax]" in read_until(process, "Waiting")[2]

        save_by_renaming(path, ENDLESS)
        read_until(process, "plain_v1.py")
        harness.add("other_v1", "# It is not being watched.")
        save_by_renaming(path, PLAIN_VARIANT)
        lines = read_until(process, "Waiting")
        assert lines[0] == "Cancelled by a new save."
        assert lines[3].endswith("pass benchmark 32x64x256")
        assert lines[-2].startswith("plain_v1: pass")

        harness.add("plain_v2", ENDLESS)
        read_until(process, "plain_v2.py")
    finally:
        process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    listed = harness("list", "--json").json["variants"]
    assert [each["verdict"] for each in listed] == [None, "pass", None]


@pytest.mark.slow
def test_a_case_that_is_too_large_for_a_preview_is_not_called_unchecked(tmp_path):
    process = doubling(tmp_path, {"right": DOUBLE}).start("check", "--watch", "--on", "emulator")
    try:
        lines = read_until(process, "Waiting")
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert lines[3].endswith(f"later benchmark size={TIMED}")
    assert "pass on" in lines[-2] and "2 of 2 cases passed" in lines[-2]


@pytest.mark.slow
def test_saves_are_noticed_after_git_has_made_the_folder_again(harness):
    git(harness.folder, "init")
    commit(harness.folder, "First", {"submissions/plain_v1.py": "def ("})
    process = harness.start("check", "--watch", "--on", "emulator")
    try:
        read_until(process, "Waiting")
        git(harness.folder, "rm", "-r", "submissions")
        read_until(process, "Waiting")
        git(harness.folder, "checkout", "HEAD", "submissions")
        read_until(process, "plain_v1.py:1")
        read_until(process, "Waiting")
        harness.add("plain_v1", "\n\ndef (")
        assert "[syntax]" in read_until(process, "plain_v1.py:3")[-1]
    finally:
        process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
