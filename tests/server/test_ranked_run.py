"""Ways in which a run on the board could be spent wrongly, or its result misread."""

import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from harness.core.findings import Kind, error
from tests.loopback import CLI_ID, write_id
from tests.loopback.site import RIVAL_ID
from tests.support.workspaces import PLAIN_VARIANT, forwarded_by_make

WRONG_VARIANT = PLAIN_VARIANT.replace("ref_kernel(data)", "ref_kernel(data) + 100")
# Lends the command an MI355X. The evaluator below needs none.
WITH_A_GPU = """
    from harness.core.jobs import FoundGpu
    from harness.executors.local import LocalExecutor
    LocalExecutor.gpu = lambda self: FoundGpu("MI355X", "a pretence", "0")
"""
FAILING_EVALUATOR = """\
import os
spec = "test.0.spec: m: 8; n: 64; k: 512; seed: 1"
os.write(int(os.environ["POPCORN_FD"]), f"{spec}\\ntest.0.status: fail\\ncheck: fail\\n".encode())
"""


def modes(desk):
    return [mode for _, mode in desk.server.uploads]


def move_to_b200(desk):
    desk.harness.configure(gpu="B200")
    desk.board.gpus = ["B200"]


def leave_open(desk, *arguments):
    """Interrupt a `submit` while its job is running."""
    desk.site.running.clear()
    process = desk.harness.start("submit", *arguments)
    desk.server.wait_until(
        lambda: any("/submissions/9" in each[1] for each in desk.server.requests)
    )
    process.send_signal(signal.SIGINT)
    process.communicate()


def test_a_file_that_the_board_has_only_timed_is_tested_before_it_is_ranked(desk):
    desk.harness.configure(multi_gpu=True)  # so that nothing runs it here
    move_to_b200(desk)
    desk.harness.add("mine_v1")

    timed = desk.harness("bench", "mine", "--on", "remote", "--json")
    assert desk.harness("submit", "mine").status == 0

    assert modes(desk) == ["benchmark", "test", "leaderboard"]
    assert (timed.status, timed.json["winner"]) == (0, None)
    result = timed.results["mine_v1"]
    assert (result["verdict"], result["basis"]) == ("unchecked", "board") and result["score_ns"]


@pytest.mark.slow
@pytest.mark.parametrize("header", ["#!POPCORN gpu B200 MI355X\n", "#!POPCORN gpu MI355X\n", ""])
def test_a_pass_for_one_gpu_does_not_unlock_anothers_ranked_run(desk, header):
    desk.mark_checked(desk.harness.add("mine_v1", header + PLAIN_VARIANT))
    move_to_b200(desk)
    assert desk.harness("submit", "mine", "--gpu", "B200").status == 0
    assert modes(desk) == ["test", "benchmark", "leaderboard"]


def test_a_failure_on_the_boards_own_gpu_holds_on_a_laptop(desk):
    (desk.harness.folder / "eval.py").write_text(FAILING_EVALUATOR)
    files = [{"name": name, "source": name} for name in ("reference.py", "eval.py")]
    desk.harness.configure(files=files, config={"main": "eval.py"})
    path = desk.harness.add("mine_v1", "custom_kernel = None\n")
    desk.harness.prelude = WITH_A_GPU
    assert desk.harness("check", "mine", "--official").status == 1

    desk.harness.prelude = ""
    desk.mark_checked(path)
    refused = desk.harness("submit", "mine", "--again")
    assert (refused.status, desk.server.uploads) == (1, [])
    assert "on real MI355X" in refused.stdout
    checked = desk.harness("check", "mine", "--on", "emulator", "--json").results["mine_v1"]
    [listed] = desk.harness("list", "--json").json["variants"]
    assert [(each["verdict"], each["basis"]) for each in (checked, listed)] == [("fail", "gpu")] * 2


@pytest.mark.parametrize(
    ("command", "plan"),
    [("check", ["test", "benchmark"]), ("bench", ["benchmark"]), ("tune", ["benchmark"])],
)
def test_a_dry_run_through_make_sends_nothing(desk, command, plan):
    desk.harness.configure(multi_gpu=True)
    table = 'TILES = {(4, 128, 512): {"WARPS": 1}}\nSEARCH_SPACE = {"WARPS": [1, 2]}\n'
    name = "a$b" if command == "tune" else "mine"  # Make must not expand it
    desk.harness.add(f"{name}_v1", table + PLAIN_VARIANT)
    settings = [command, f"VARIANT={name}", "ON=remote", "DRY_RUN=1", "ARGS=--json"]

    run = desk.harness(*forwarded_by_make(desk.home, *settings))

    assert (run.status, desk.server.requests) == (0, []), run.stderr
    assert run.json["dry_run"] and [each["mode"] for each in run.json["plan"]] == plan


def test_a_file_that_would_fail_here_is_not_timed_on_the_board(desk):
    desk.harness.add("wrong_v1", WRONG_VARIANT)
    run = desk.harness("bench", "wrong", "--on", "remote", "--json")
    assert (run.status, desk.server.uploads) == (1, [])
    result = run.results["wrong_v1"]
    assert (result["basis"], result["findings"][0]["kind"]) == ("machine-code", "mismatch")


def test_a_file_that_the_board_has_failed_is_timed_only_on_request(desk):
    desk.add("wrong_v1", "wrong")
    desk.harness("submit", "wrong", "--mode", "test")
    assert (desk.harness("bench", "--on", "remote").status, modes(desk)) == (1, ["test"])
    desk.harness("bench", "--on", "remote", "--fresh")
    assert modes(desk) == ["test", "benchmark"]


@pytest.mark.parametrize("route", ["sse", "async"])
def test_a_ranked_run_that_passes_and_then_crashes_is_not_ranked(desk, route):
    desk.add("mine_v1", "crashes-at-exit")
    run = desk.harness("submit", "mine", "--route", route, "--json")
    assert (run.status, run.json["upload"]["outcome"]) == (1, "ranked-phase-failed")
    assert run.json["upload"]["score_ns"] is None and "crashed" in run.json["upload"]["message"]


@pytest.mark.slow
def test_a_running_job_without_a_heartbeat_is_lost_and_a_queued_one_is_not(desk):
    desk.add("mine_v1")
    leave_open(desk, "mine")
    [job] = desk.site.submissions
    job.status, job.stuck_since = "pending", datetime.now(UTC) - timedelta(minutes=20)
    desk.site.running.set()
    assert desk.harness("status", "--json").json["resumed"][0]["state"] == "accepted"

    job.status = "running"
    run = desk.harness("status", "--json")
    assert (run.status, run.json["resumed"][0]["state"]) == (3, "lost")
    assert desk.harness("submit", "mine").status == 0
    assert modes(desk) == ["leaderboard"] * 2


def test_another_accounts_open_upload_is_left_for_its_owner(desk):
    desk.add("mine_v1")
    leave_open(desk, "mine")
    desk.site.running.set()

    write_id(desk.home, RIVAL_ID)
    run = desk.harness("submit", "mine")
    assert (run.status, modes(desk)) == (3, ["leaderboard"]) and "another account" in run.stderr
    assert "another account" in desk.harness("status", "--json").json["obstacles"][0]

    write_id(desk.home)
    assert desk.harness("status", "--json").json["resumed"][0]["outcome"] == "ranked"


def test_nothing_is_ours_to_a_second_account(desk):
    desk.add("mine_v1")
    desk.harness("submit", "mine")
    write_id(desk.home, RIVAL_ID)
    status = desk.harness("status", "--json").json
    assert (status["entrants"], status["entry"], status["best"]) == (1, None, None)
    assert status["quota"]["leaderboard"]["used"] == 0


def test_a_deleted_submission_is_no_longer_our_best(desk):
    for name, script in (("slow_v1", "scale 2"), ("fast_v1", "scale 1")):
        desk.add(name, script)
        desk.harness("submit", name)
    desk.site.submissions.pop()
    assert desk.harness("status", "--json").json["best"]["variant"] == "slow_v1"
    desk.harness("report")
    assert "slow_v1, from" in (desk.harness.folder / ".harness" / "report.html").read_text()


@pytest.mark.parametrize("route", ["async", "sse"])
def test_an_id_in_a_jobs_error_is_neither_shown_nor_stored(desk, monkeypatch, route):
    said = f"no runner for {CLI_ID}"
    breakdown = ("failed", said, {"detail": "An unexpected error occurred", "raw_error": said})
    monkeypatch.setattr("tests.loopback.jobs.breakdown", lambda *_: breakdown)
    desk.add("mine_v1")
    run = desk.harness("submit", "mine", "--route", route)
    ledger = (desk.harness.folder / ".harness" / "ledger.sqlite").read_bytes()
    assert CLI_ID not in run.stdout + run.stderr and CLI_ID.encode() not in ledger
    assert "no runner for [id]" in run.stdout


@pytest.mark.parametrize(
    ("language", "status", "words"),
    [("cu", 1, "probably did not compile"), ("py", 3, "not the file's fault")],
)
def test_a_cuda_file_that_leaves_no_program_probably_did_not_compile(desk, language, status, words):
    desk.harness.configure(lang=language, multi_gpu=True)
    path = desk.harness.folder / "submissions" / f"mine_v1.{language}"
    path.write_text("custom_kernel = None  # loopback: no-compile\n")
    run = desk.harness("submit", "mine", "--mode", "test")
    assert run.status == status and words in run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("route", ["async", "sse"])
def test_a_reply_that_drips_has_a_deadline(desk, route):
    desk.add("mine_v1")
    desk.harness.prelude = """
        from harness.popcorn import client
        client.REPLY_TIMEOUT_S = client.UPLOAD_TIMEOUT_S = 1
    """
    desk.server.drips = lambda method, _: method == "POST"
    run = desk.harness("submit", "mine", "--route", route)
    assert "No answer to the upload" in run.stderr and "timed out" in run.stderr
    assert (run.status, modes(desk)) == (0, ["leaderboard"])

    desk.server.drips = lambda *_: True
    assert "timed out" in desk.harness("status", "--json").json["obstacles"][0]


def test_an_absurd_score_in_the_table_is_named_and_left_out(desk):
    row = {"submission_id": 1, "submission_name": "a.py", "user_id": 1, "user_name": "a"}
    rows = [row | {"rank": at, "submission_score": s} for at, s in ((1, 1e-5), (2, 1e305))]
    reply = (200, {}, json.dumps(rows).encode())
    desk.server.intercept = lambda _, path: path.startswith("/submissions/") and reply
    run = desk.harness("status", "--json")
    assert (run.status, run.json["entrants"]) == (0, 1) and "Rank 2" in run.stderr


def test_despite_says_what_it_overrides_has_the_board_test_first_and_is_recorded(desk):
    desk.add("mine_v1", findings=[error(Kind.STALE_CACHE, "a false alarm")])
    refusal = " ".join(desk.harness("submit", "mine").stderr.split())
    assert "`--despite stale-cache`" in refusal and 'ARGS="--despite stale-cache"' in refusal
    assert desk.harness("submit", "mine", "--despite", "mismatch").status == 1
    assert desk.server.uploads == []

    run = desk.harness("submit", "mine", "--despite", "stale-cache")

    assert (run.status, modes(desk)) == (0, ["test", "benchmark", "leaderboard"])
    assert "Overriding mine_v1's stale-cache: a false alarm" in run.stderr
    assert "ranked, despite stale-cache" in desk.harness("status").stdout


def test_despite_a_mismatch_that_only_a_benchmark_case_shows_the_board_runs_those_too(desk):
    desk.add("mine_v1", findings=[error(Kind.MISMATCH, "a true alarm")])
    desk.server.intercept = lambda *_: desk.site.script.update(
        {"wrong": []} if desk.site.submissions and desk.site.submissions[0].done else {}
    )
    run = desk.harness("submit", "mine", "--despite", "mismatch", "--json")
    assert (run.status, modes(desk)) == (1, ["test", "benchmark"])
    assert [finding["kind"] for finding in run.json["overridden"]] == ["mismatch"]
    assert desk.harness("submit", "mine", "--despite", "mismatch").status == 1
    assert len(desk.server.uploads) == 2


def test_despite_never_overrides_the_servers_rules_or_cheating(desk):
    desk.add("mine_v1", findings=[error(Kind.MISMATCH, "wrong"), error(Kind.SAVED_OUTPUT, "kept")])
    assert desk.harness("submit", "mine", "--despite", "mismatch").status == 1
    for kind in ("saved-output", "forbidden-word"):
        assert desk.harness("submit", "mine", "--despite", f"mismatch,{kind}").status == 2
    assert desk.server.requests == []


@pytest.mark.slow
def test_a_file_that_kernelguard_could_not_screen_here_is_screened_by_a_cheap_run(desk):
    desk.harness.prelude = "from harness.popcorn import guard; guard.TIMEOUT_S = 0"
    desk.harness.add("mine_v1", f"# loopback: hacked\n{PLAIN_VARIANT}")
    assert desk.harness("submit", "mine").status == 1
    assert modes(desk) == ["test", "benchmark"]
    desk.harness.variables["POPCORN_API_URL"] = "http://127.0.0.1:9"
    assert desk.harness("list", "--json").json["variants"][0]["verdict"] == "unchecked"


@pytest.mark.parametrize(
    ("script", "status", "sent"), [("wrong", 1, ["test"]), ("scale 1", 0, ["test", "leaderboard"])]
)
def test_an_interrupted_test_is_heard_before_the_file_is_ranked(desk, script, status, sent):
    desk.add("mine_v1", script)
    leave_open(desk, "mine", "--mode", "test")
    desk.site.running.set()
    assert (desk.harness("submit", "mine").status, modes(desk)) == (status, sent)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failed_in", "cheap"), [("benchmark", ["benchmark"]), ("leaderboard", ["test", "benchmark"])]
)
def test_again_repeats_a_failure_in_a_cheap_mode_before_it_ranks(desk, failed_in, cheap):
    desk.add("mine_v1")
    desk.site.script = {"raises": []}
    advice = desk.harness("submit", "mine", "--mode", failed_in).stdout
    assert f"--mode {cheap[0]} --route sse" in advice
    assert desk.harness("submit", "mine", "--again").status == 1
    assert modes(desk) == [failed_in, cheap[0]]

    desk.site.script = {}
    assert desk.harness("submit", "mine", "--again").status == 0
    assert modes(desk)[2:] == [*cheap, "leaderboard"]


def test_again_ranks_at_once_what_no_cheap_mode_can_try(desk):
    desk.add("mine_v1", "secret-fails")
    desk.harness("submit", "mine")
    desk.harness("submit", "mine", "--again")
    assert modes(desk) == ["leaderboard"] * 2


def test_a_case_added_here_does_not_rank_the_same_bytes_twice(desk):
    path = desk.add("mine_v1").path
    desk.harness("submit", "mine")
    desk.harness.configure(tests=[{"m": 8, "n": 64, "k": 256, "seed": 7}])
    desk.mark_checked(path)
    run = desk.harness("submit", "mine", "--json")
    assert (run.status, run.json["sent"], modes(desk)) == (0, False, ["leaderboard"])


@pytest.mark.parametrize("kind", [Kind.KEPT_STATE, Kind.TIMEOUT])
def test_despite_covers_a_late_wrong_value_and_a_slow_machine(desk, kind):
    desk.add("mine_v1", findings=[error(kind, "a false alarm"), error(Kind.MISMATCH, "another")])
    run = desk.harness("submit", "mine", "--despite", f"{kind},mismatch")
    assert (run.status, modes(desk)) == (0, ["test", "benchmark", "leaderboard"])


def test_an_interrupted_ranked_run_gives_its_time_and_no_run_is_spent_on_that(desk):
    desk.add("fast_v1", "scale 1")
    desk.add("slow_v1", "scale 2")
    leave_open(desk, "fast")
    desk.site.running.set()
    run = desk.harness("submit", "--json")
    assert (run.status, run.json["winner"], run.json["sent"]) == (0, "fast_v1", False)
    assert desk.server.uploads == [("fast_v1.py", "leaderboard"), ("slow_v1.py", "benchmark")]
