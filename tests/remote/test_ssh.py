"""`--on ssh:HOST`, through a real sshd on loopback."""

import json
import os
import select
import signal
from base64 import b64decode
from contextlib import ExitStack, suppress

import pytest

from harness.commands.init import init_from_task
from harness.core.errors import HarnessError
from harness.core.progress import Silent
from harness.core.variant import digest_of
from harness.executors.ssh import ssh_command
from harness.ledger.checks import find_checks
from harness.places.context import open_context
from tests.commands.test_watch import read_until, save_by_renaming
from tests.loopback import CLI_ID, Board, serve, write_id
from tests.support.far_machine import write_script
from tests.support.workspaces import PLAIN_VARIANT, ROOT, Harness

SHOWS_ITS_SIDE = f"import os\nprint(os.environ.get('HARNESS_SIDE'))\n{PLAIN_VARIANT}"
WRONG_VARIANT = PLAIN_VARIANT.replace("ref_kernel(data)", "ref_kernel(data) + 100")
# The evaluator of the task `stats` needs no GPU, and takes each case's time from the file.
WITH_A_GPU = """
    from harness.core.jobs import FoundGpu
    from harness.executors.pipe.executor import PipeExecutor
    PipeExecutor.gpu = lambda self: FoundGpu("H100", "a pretence", "0")
"""
TIMED = """\
import os, signal, time
from pathlib import Path

def custom_kernel(case):
    if case["phase"] == "leaderboard" and case["rows"] == "2":
        with open({log!r}, "a") as log:
            log.write("x")
        if os.path.getsize({log!r}) == 3:
            {in_round_three}
    return {time_ns}
"""
# It tells the test that it is running, starts a process outside its session, and never returns.
HANGS = """\
import subprocess, time

subprocess.Popen(["setsid", "sleep", "600"])
open({fifo!r}, "w").close()
time.sleep(600)
"""
WAITS_ONCE = """\
import os

if os.path.exists({fifo!r}):
    open({fifo!r}).read()
"""


@pytest.fixture
def timed(laptop, tmp_path):
    task = ROOT / "tests/commands/problems/stats/rows/task.yml"
    folder = init_from_task(tmp_path / "stats", task, None, "H100").folder
    for starter in (folder / "submissions").iterdir():
        starter.unlink()
    harness = Harness(folder, laptop.variables, WITH_A_GPU)

    def add(name, time_ns, in_round_three="pass"):
        log = str(tmp_path / f"{name}.log")
        harness.add(name, TIMED.format(log=log, time_ns=time_ns, in_round_three=in_round_three))

    return harness, add


def messages(result):
    return " ".join(finding["message"] for finding in result["findings"])


def wait_until_nothing_runs(far):
    while running := far.processes():
        with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(running[0])) as process:
            assert select.select([process], [], [], 60)[0], f"{running} still run there"


def test_a_file_is_checked_there_and_a_second_command_sends_no_code(laptop, far):
    laptop.add("plain_v1", SHOWS_ITS_SIDE)
    laptop.configure(run_on=far.on()[1], probes=None)
    first = laptop("check", "--json")
    assert first.status == 0, first.stdout + first.stderr
    assert first.results["plain_v1"]["stdout"] == "far\n" * 2
    assert "Copied this version" in first.stderr
    assert "has no GPU, so the emulator runs there" in first.stderr
    assert "on ssh:box" in first.json["environment"]
    assert laptop("list", "--json").json["variants"][0]["verdict"] == "pass"

    [code] = (far.cache / "code").iterdir()
    stored = code.stat().st_ino
    (code / "harness/__pycache__/__init__.cpython-311.pyc.1234").write_text("half written")
    second = laptop("check", "--json", "--on", "emulator," + far.on("bare")[1])
    assert "Copied" not in second.stderr and code.stat().st_ino == stored
    assert second.status == 3 and "lacks numpy" in second.json["error"]


@pytest.mark.slow
def test_a_tilde_is_the_far_home_wherever_the_login_script_goes(laptop, far, sshd):
    write_script(sshd / "home" / "my env" / "python", f'exec {far.python()} "$@"')
    run = laptop("doctor", "--on", "ssh:box:~/my env/python")
    assert run.status == 0, run.stdout


@pytest.mark.slow
def test_submit_checks_there_and_sends_the_same_bytes_from_here(laptop, far):
    source = f"\ufeff# Größe\n{SHOWS_ITS_SIDE}".replace("\n", "\r\n").encode()
    laptop.add("plain_v1").write_bytes(source)
    laptop.configure(probes=None)
    write_id(laptop.folder.parent / "home")
    with serve([Board.from_workspace(laptop.folder)]) as server:
        laptop.variables |= server.variables
        run = laptop("submit", "plain", "--json", *far.on())
    with open_context(laptop.folder, Silent()) as context:
        [check] = find_checks(context.ledger, context.problem.digest, [digest_of(source)])
    assert (run.status, check.stdout) == (0, "far\n" * 2)
    assert [(each.mode, each.source) for each in server.site.submissions] == [
        ("leaderboard", source)
    ]


@pytest.mark.slow
def test_a_wrong_file_fails_there_and_on_overrides_the_default(laptop, far):
    laptop.add("wrong_v1", WRONG_VARIANT)
    laptop.configure(run_on="ssh:closed", probes=None)
    run = laptop("check", "--json", *far.on())
    assert (run.status, run.results["wrong_v1"]["findings"][0]["kind"]) == (1, "mismatch")
    assert laptop("check", "--json", "--on", "emulator", "--case", "8x64x512").status == 1


@pytest.mark.slow
def test_times_from_a_bare_python_land_in_the_ledger_for_the_gpu_found_there(timed, far):
    harness, add = timed
    add("quick_v1", 1000)
    add("slow_v1", 2000)
    run = harness("bench", "--official", "--rounds", 3, "--json", *far.on("bare"))
    assert (run.status, run.json["winner"], run.json["gpu"]) == (0, "quick_v1", "H100"), run.stdout
    listed = harness("list", "--json").json["variants"]
    assert [(each["verdict"], each["basis"]) for each in listed] == [("pass", "gpu")] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (
            "os.kill(int(Path({ssh_pid!r}).read_text()), signal.SIGKILL); time.sleep(600)",
            "the connection to ssh:box",
        ),
        ("os.kill(os.getppid(), signal.SIGKILL); time.sleep(600)", "killed from outside"),
        ("Path('/dev/full').write_text('x')", "disk is full"),
    ],
    ids=["dropped connection", "killed worker", "full disk"],
)
def test_a_fault_there_is_unchecked_and_keeps_the_rounds_that_ended(timed, far, sshd, fault, words):
    harness, add = timed
    add("hit_v1", 1000, fault.format(ssh_pid=str(sshd / "ssh.pid")))
    run = harness("bench", "--official", "--rounds", 5, "--json", *far.on())
    result = run.results["hit_v1"]
    assert (run.status, result["verdict"], run.json["winner"]) == (3, "unchecked", None)
    assert words in messages(result) and "Have fun" not in messages(result)
    assert (result["rounds"], result["score_ns"]) == (2, pytest.approx(1000))
    [listed] = harness("list", "--json").json["variants"]
    assert (listed["verdict"], listed["best"]["score_ns"]) == ("pass", pytest.approx(1000))
    wait_until_nothing_runs(far)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["auto", "emulator"])
def test_watch_connects_again_after_a_dropped_connection(laptop, far, sshd, place):
    ssh_pid = f"int(open({str(sshd / 'ssh.pid')!r}).read())"
    drops = f"import os, signal\nos.kill({ssh_pid}, signal.SIGKILL)\nsignal.pause()\n"
    path = laptop.add("plain_v1", drops + PLAIN_VARIANT)
    laptop.configure(probes=None)
    with laptop.start("check", "--watch", "--jobs", 1, "--on", f"{place},{far.on()[1]}") as command:
        try:
            assert "was lost" in " ".join(read_until(command, "Waiting"))
            save_by_renaming(path, PLAIN_VARIANT)
            assert read_until(command, "Waiting")[-2].startswith("plain_v1: pass")
        finally:
            command.terminate()


@pytest.mark.slow
def test_a_disk_with_no_room_for_the_harness_is_no_verdict(laptop, far):
    laptop.add("plain_v1")
    run = laptop("check", "--json", *far.on(before="ulimit -f 1"))
    assert run.status == 3 and "cannot store the harness" in run.json["error"]
    assert "HARNESS_CACHE" in run.json["error"]
    assert not list((far.cache / "code").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_runs_there_after_the_command_is_interrupted(laptop, far, tmp_path, how):
    os.mkfifo(fifo := tmp_path / "fifo")
    laptop.add("hangs_v1", HANGS.format(fifo=str(fifo)) + PLAIN_VARIANT)
    with laptop.start("check", "--jobs", 1, *far.on()) as command:
        fifo.read_text()
        assert len(far.processes()) >= 4
        command.send_signal(how)
        assert "Traceback" not in command.communicate()[1]
    wait_until_nothing_runs(far)
    assert not list((far.folder / "tmp").glob("harness-*"))


@pytest.mark.slow
def test_the_end_of_one_command_spares_another_on_a_shared_connection(laptop, far, tmp_path):
    on = "--on", f"ssh:shared:{far.python()}"
    laptop.configure(probes=None)
    with ExitStack() as cleanup:
        commands, gates = [], []
        for name in ("first", "second"):
            os.mkfifo(fifo := tmp_path / name)
            laptop.add(f"{name}_v1", WAITS_ONCE.format(fifo=str(fifo)) + PLAIN_VARIANT)
            commands.append(cleanup.enter_context(laptop.start("check", name, "--jobs", 1, *on)))
            gates.append(cleanup.enter_context(fifo.open("w")))
            fifo.unlink()
        for command, gate in zip(commands, gates, strict=True):
            gate.close()
            output = command.communicate()
            assert command.returncode == 0, output


@pytest.mark.slow
def test_neither_the_id_nor_the_environment_travels(laptop, far):
    laptop.add("plain_v1")
    write_id(laptop.folder.parent / "home")
    laptop.variables |= {"POPCORN_TOKEN": "s3cret", "LC_PAPER": "s3cret", "TRITON_X": "s3cret"}
    spy = f'env > {far.folder}/seen; tee -a {far.folder}/seen | {far.pythons["numpy"]} "$@"; exit'
    assert laptop("submit", "plain_v1", "--dry-run", *far.on(before=spy)).status == 0
    seen = (far.folder / "seen").read_text()
    assert '"type": "start"' in seen and "SSH_CONNECTION" in seen
    seen += "".join(map(str, decoded_jobs(seen)))
    assert "ref_kernel" in seen
    assert not [word for word in (CLI_ID, "s3cret", str(laptop.folder)) if word in seen]


def decoded_jobs(traffic):
    lines = (line for line in traffic.splitlines() if line.startswith('{"type": "start"'))
    return [b64decode(json.loads(line)["job"]) for line in lines]


@pytest.mark.slow
def test_run_brings_back_what_was_printed_and_saved(laptop, far, tmp_path):
    import torch

    laptop.add("plain_v1", SHOWS_ITS_SIDE)
    run = laptop("run", "plain", "--save", tmp_path / "saved", *far.on())
    assert run.status == 0 and "plain_v1's stdout:\n    far" in run.stdout, run.stdout
    output, expected = (torch.load(tmp_path / "saved" / f"{n}.pt") for n in ("output", "expected"))
    assert output.numel() and torch.equal(output, expected)
    refused = laptop("run", "plain", "--pdb", *far.on())
    assert refused.status == 2 and "--on local" in refused.stderr


@pytest.mark.slow
def test_tune_searches_there(laptop, far):
    table = 'TILES = {(4, 128, 512): {"N": 1}}\nSEARCH_SPACE = {"N": [1, 2]}\n'
    guard = 'import os\nassert os.environ["HARNESS_SIDE"] == "far"\n'
    laptop.add("table_v1", table + guard + PLAIN_VARIANT)
    run = laptop("tune", "table", "--budget", 600, "--json", *far.on())
    [shape] = run.json["shapes"]
    assert (run.status, len(shape["trials"])) == (0, 2), run.stdout


@pytest.mark.slow
def test_doctor_says_what_is_there_and_damaged_code_is_sent_again(laptop, far):
    run = laptop("doctor", "--json", *far.on("bare"))
    health = {item["name"]: item["health"] for item in run.json["items"]}
    assert run.status == 0
    assert [health[name] for name in ("torch", "triton", "numpy")] == ["ok", "ok", "missing"]

    next(far.cache.glob("code/*/harness/core/jobs.py")).write_text("cut sh")
    without_torch = f'exec {far.pythons["bare"]} -S "$@"'
    (far.folder / "python").unlink()
    run = laptop("check", "--json", laptop.add("plain_v1"), *far.on(before=without_torch))
    assert "Copied this version" in run.stderr
    assert run.status == 3 and "has no torch and no triton" in run.json["error"]


@pytest.mark.slow
def test_doctor_gives_the_version_of_the_far_nvcc(laptop, far, tmp_path):
    nvcc = write_script(tmp_path / "bin" / "nvcc", "echo release 12.4, V12.4.131")
    run = laptop("doctor", "--json", *far.on(before=f"export CUDA_HOME={tmp_path}"))
    found = {item["name"]: item["found"] for item in run.json["items"]}
    assert found["nvcc"] == f"12.4.131 at {nvcc}"
    assert "12.4" not in found["emulator_nvcc"], "the emulator takes only CUDA 13"


@pytest.mark.slow
def test_doctor_finds_a_cache_that_cannot_be_written_here_or_there(laptop, far):
    # The code is stored first, and only the workers are given the other folder.
    assert laptop("doctor", *far.on()).status == 0
    [code] = (far.cache / "code").iterdir()
    agent = "from harness.executors.pipe.agent import serve; input(); serve()"
    variables = f"HARNESS_CACHE=/proc/none PYTHONPATH={code}:$PYTHONPATH"
    there = far.on(before=f"export {variables}; set -- -P -c '{agent}'")
    laptop.variables["HARNESS_CACHE"] = "/proc/none"
    for on in ((), there):
        run = laptop("doctor", "--json", *on)
        [cache] = [item for item in run.json["items"] if item["name"] == "cache"]
        assert (run.status, cache["health"]) == (1, "broken")


@pytest.mark.slow
def test_a_triton_that_is_too_old_is_named(laptop, far, tmp_path):
    (record := tmp_path / "old" / "triton-3.1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: triton\nVersion: 3.1.0\n")
    run = laptop("doctor", "--json", *far.on(before=f"PYTHONPATH={record.parent}:$PYTHONPATH"))
    broken = [item["name"] for item in run.json["items"] if item["health"] == "broken"]
    assert (run.status, broken) == (1, ["triton"])
    assert "has triton 3.1.0. The harness needs 3.6 or newer" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on", "status", "words"),
    [
        ("ssh:closed", 3, "Connection refused. Make sure that `ssh"),
        ("ssh:box:/no/python", 3, "/no/python"),
        ("ssh:box:/no/python", 3, "Name a Python"),
        ("ssh:", 2, "is not an SSH address"),
        ("ssh:box,modal", 2, "more than one machine"),
    ],
)
def test_a_machine_that_cannot_be_used_is_one_line(laptop, on, status, words):
    laptop.add("plain_v1")
    run = laptop("check", "--json", "--on", on)
    assert run.status == status and words in run.json["error"], run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo; echo 'Please log in as ubuntu.'; exit 142", "Please log in as ubuntu."),
        ("exec sh", "`ssh HOST echo ok`"),
    ],
)
def test_a_login_that_never_runs_our_command_is_an_error(laptop, far, login_script, script, words):
    login_script.write_text(script)
    laptop.add("plain_v1")
    run = laptop("check", "--json", *far.on())
    assert run.status == 3 and words in run.json["error"], run.stderr


@pytest.mark.parametrize(
    ("address", "port", "host", "python"),
    [
        ("box", None, "box", "python3"),
        ("root@127.0.0.1:2222", "2222", "root@127.0.0.1", "python3"),
        ("//me@box:22:~/my env/bin/python", "22", "me@box", "~/'my env/bin/python'"),
        ("box:~me/bin/python", None, "box", "~me/bin/python"),
        ("me@[::1]:python3.12", None, "me@::1", "python3.12"),
    ],
)
def test_an_address_may_have_a_user_a_port_and_a_python(sshd, address, port, host, python):
    *flags, dashes, found, command = ssh_command(address)
    assert (dashes, found) == ("--", host) and command.startswith(f"{python} -c ")
    assert (flags[-1] if "-p" in flags else None) == port


@pytest.mark.parametrize("address", ["-v", "box -p 22", "me@"])
def test_an_address_is_never_an_option_of_ssh(address):
    with pytest.raises(HarnessError, match="not an SSH address"):
        ssh_command(address)
