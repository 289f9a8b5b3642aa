"""`harness import`, `note` and `diff`, through the real command."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.core.findings import Kind, error
from harness.core.progress import Silent
from harness.places.context import open_context
from tests.commands.histories import History

MARKUP = "[red]<b>x</b>\x1b[2J\nsecond line"


def kernel(number):
    return f"def custom_kernel(data):\n    return {number}\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def files_of(harness):
    return {path.stem: path.read_text() for path in (harness.folder / "submissions").iterdir()}


def listed(harness, *keys):
    variants = harness("list", "--json").json["variants"]
    return {each["variant"]: tuple(each[key] for key in keys) for each in variants}


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def git(folder, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *author, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, subject, files):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--message", subject)


def test_a_folder_comes_in_named_by_path_and_oldest_first_and_only_once(harness, work):
    write(
        work,
        {
            "a/x/submission.py": kernel(1),
            "b/x/submission.py": f"open({str(work / 'ran')!r}, 'w')\n{kernel(2)}",
            "tiled_v10.py": kernel(10),
            "tiled_v2.py": "custom_kernel = len\n",
            "odd name!.py": b"\xef\xbb\xbf" + kernel(3).replace("\n", "\r\n").encode(),
            "z/copy.py": kernel(1),
            "other.py": f"#!POPCORN leaderboard elsewhere\n{kernel(4)}",
            "eval.py": f"from submission import custom_kernel\nTEMPLATE = '''\n{kernel(5)}'''",
            "wide.py": kernel(6).encode("utf-16"),
            "huge.py": kernel(7) + "#" * 1_000_000,
            ".venv/lib/some.py": kernel(8),
        },
    )
    os.utime(work / "a/x/submission.py", (1, 1))
    (work / "gone.py").symlink_to("nowhere")
    before = contents(work)

    planned = harness("import", work, "--dry-run", "--json").json
    assert files_of(harness) == {}
    run = harness("import", work, "--json")

    assert run.json == planned | {"dry_run": False} and contents(work) == before
    names = {"a_x_submission_v1", "b_x_submission_v1", "odd_name_v1", "tiled_v1", "tiled_v2"}
    assert files_of(harness).keys() == names and files_of(harness)["tiled_v2"] == kernel(10)
    assert before[work / "odd name!.py"] in contents(harness.folder / "submissions").values()
    reasons = {each["origin"].rpartition("/")[2]: each["reason"] for each in run.json["skipped"]}
    assert reasons == {
        "copy.py": "a_x_submission_v1 has the same bytes",
        "other.py": "it is marked for the board elsewhere",
        "eval.py": "it defines no custom_kernel",
        "wide.py": "it is not UTF-8",
        "huge.py": "it is over the limit of 1,000,000 bytes",
        "gone.py": "it cannot be read (No such file or directory)",
    }
    again = harness("import", work)
    assert "Imported 0 files." in again.stdout and "huge.py" in again.stdout


def test_history_gives_versions_with_parents_and_notes_across_a_rename(harness, work):
    git(work, "init")
    commit(work, "First try", {"mm/old.py": kernel(1), "elsewhere/not_asked.py": kernel(9)})
    commit(work, MARKUP.replace("\n", "\n\n"), {"mm/old.py": kernel(2)})
    git(work, "mv", "mm/old.py", "mm/gemm.py")
    commit(work, "Rename", {})
    commit(work, "Go back", {"mm/gemm.py": kernel(1)})
    commit(work, "From the first again", {"mm/gemm.py": kernel(3)})
    write(work, {"mm/gemm.py": kernel(4)})
    before = contents(work)

    assert harness("import", work / "mm", "--history").status == 0

    assert files_of(harness) == {f"gemm_v{number}": kernel(number) for number in (1, 2, 3, 4)}
    assert listed(harness, "parent", "note") == {
        "gemm_v1": (None, "First try"),
        "gemm_v2": ("gemm_v1", MARKUP.partition("\n")[0]),
        "gemm_v3": ("gemm_v1", "From the first again"),
        "gemm_v4": ("gemm_v3", "imported from gemm.py"),
    }
    assert harness("import", work / "mm", "--history", "--json").json["imported"] == []
    assert contents(work) == before


def test_names_in_any_script_are_kept_apart_and_a_log_gets_no_line_for_each(harness, work):
    names = ["量化", "分块", "cafe\N{COMBINING ACUTE ACCENT}", "长" * 84]
    write(work, {f"{name}.py": kernel(at) for at, name in enumerate(names)})
    run = harness("import", work)
    assert files_of(harness).keys() == {"量化_v1", "分块_v1", "café_v1", "长" * 26 + "_v1"}
    assert len(run.stderr.splitlines()) <= 2


def test_a_bad_path_imports_nothing_from_the_good_ones(harness, work):
    write(work, {"fine.py": kernel(1)})
    missing, no_git = harness("import", work, "typo"), harness("import", work, "--history")
    assert (missing.status, no_git.status, files_of(harness)) == (2, 2, {})
    assert "typo" in missing.stderr and "Leave out --history" in no_git.stderr


def test_a_note_stays_text_in_the_list_and_the_report_beside_the_difference(harness):
    harness.add("gemm_v1", kernel("'<i>'"))
    assert harness("new", "gemm", "--note", "a guess", "--json").json["variant"] == "gemm_v2"
    harness.add("gemm_v2", kernel(2))
    assert "It replaces: a guess" in harness("note", "gemm", MARKUP).stdout
    assert harness("note", "gemm", "x" * 2001).status == 2

    assert "[red]<b>x</b>[2J second line" in harness("list").stdout
    page = Path(harness("report", "--json").json["page"]).read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>x</b>" not in page
    assert '<span class="removed">-    return &#39;&lt;i&gt;&#39;</span>' in page


def test_a_long_list_is_cut_and_can_be_searched(harness):
    for number in range(1, 61):
        harness.add(f"idea_v{number}", kernel(number))
    cut = harness("list").stdout
    assert "50 of 60 versions" in cut and "idea_v60 " in cut
    assert len(harness("list", "--all").stdout.splitlines()) == 61
    assert len(harness("list", "V5", "--json").json["variants"]) == 11


def test_the_list_leaves_out_columns_that_are_empty(harness):
    harness.add("gemm_v1", "#!POPCORN gpu H100\n" + kernel(1))
    listed = harness("list")
    assert listed.stdout.splitlines()[0].split() == ["variant", "for", "verdict"]
    assert "Versions for amd-mxfp4-mm" in listed.stderr


def test_diff_shows_the_source_then_what_changed_for_each_case(harness):
    harness.add("gemm_v1")
    assert "no recorded parent" in harness("diff", "gemm").stderr
    harness("new", "gemm")
    with open_context(harness.folder, Silent()) as context:
        history = History(context.workspace, context.ledger)
        for name, time_ns in (("gemm_v1", 20_000), ("gemm_v2", 10_000)):
            history.check(variant := history.variant(name), estimate_ns=time_ns)
            history.time(variant, [time_ns] * 3)
        history.check(history.variant("wrong_v1"), findings=(error(Kind.MISMATCH, "wrong"),))

    said = " ".join(harness("diff", "gemm").stdout.split())

    assert "-# 'gemm_v1'" in said and "+# 'gemm_v2'" in said
    assert "20.00 us 10.00 us -50.0%, faster" in said
    assert "4x128x512 estimate 20.00 us 10.00 us -50% time 20.00 us 10.00 us -50.0%" in said
    document = harness("diff", "wrong", "gemm_v1", "--json").json
    assert (document["old"]["verdict"], document["new"]["verdict"]) == ("fail", "pass")


def test_diff_keeps_apart_two_files_of_one_name(harness, work):
    with open_context(harness.folder, Silent()) as context:
        history = History(context.workspace, context.ledger)
        for name, time_ns in (("slow_v1", 20_000), ("fast_v1", 10_000)):
            history.check(variant := history.variant(name), estimate_ns=time_ns)
            history.time(variant, [time_ns] * 3)
            write(work, {f"{name}/submission.py": variant.source})
    found = harness("diff", *sorted(work.glob("*/*.py"), reverse=True), "--json").json
    times_ns = [found[side][key] for side in ("old", "new") for key in ("score_ns", "estimate_ns")]
    assert times_ns == pytest.approx([20_000, 20_000, 10_000, 10_000])
