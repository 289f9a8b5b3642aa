"""What comes up the pipe is only ever data, and a far end that misbehaves gives no verdict."""

import json
import os
import select
import subprocess
import sys
import tomllib
from base64 import b64encode
from contextlib import closing
from queue import SimpleQueue

import pytest

from harness.core.errors import NoVerdict
from harness.core.findings import Verdict, verdict_of
from harness.core.jobs import DescribeJob, Setup
from harness.core.progress import Silent
from harness.executors.executor import ExecutorOptions, Rental
from harness.executors.libraries import OLDEST_RELEASES, upgrade_advice
from harness.executors.pipe import connection
from harness.executors.pipe.executor import PipeExecutor
from harness.executors.pipe.framing import encode
from tests.support.workspaces import ROOT

READY = encode("ready", python="python", versions={}, cores=1, has_gpu_driver=False)
FINISHED = json.dumps({"finished": True})


class ScriptedPipe:
    """It answers the first job with the given lines."""

    def __init__(self, *lines):
        self.lines, self.output = lines, SimpleQueue()
        self.output.put(READY)

    def send(self, data):
        if data.startswith(b'{"type": "start"'):
            for line in self.lines:
                self.output.put(line)

    def receive(self):
        return iter(self.output.get, None)

    def close(self):
        self.output.put(None)
        return ""

    def advice(self):
        return ""


def outcome_of(*lines, **setup):
    options = ExecutorOptions(Silent(), 1, Rental("H100", 60))
    with closing(PipeExecutor("there", lambda: ScriptedPipe(*lines), options)) as executor:
        [(_, outcome)] = executor.run_all([DescribeJob(Setup(False, **setup))])
    return outcome


def test_only_the_files_that_were_asked_for_come_back_byte_for_byte():
    files = dict.fromkeys(["report.bin", "other.bin"], b64encode(bytes(range(256))).decode())
    left = {"status": 0, "report_json": FINISHED, "files": files}
    outcome = outcome_of(encode("exit", number=0, exit=left), returns=("report.bin", "absent"))
    assert (outcome.files, outcome.report.findings) == ({"report.bin": bytes(range(256))}, [])


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([b"Segmentation fault\n"], "not a message of the harness"),
        ([encode("exit", number=0, exit={"status": "none"})], "not a message of the harness"),
        ([encode("exit", number=0, exit={"report_json": '{"cases": 1}'})], "cannot be read"),
        ([encode("exit", number=0, exit={"report_json": FINISHED})[:-9], None], "was lost"),
        ([], "nothing came from it"),
    ],
)
def test_a_far_end_that_makes_no_sense_or_falls_silent_gives_no_verdict(lines, words, monkeypatch):
    if not lines:
        monkeypatch.setattr(connection, "SILENCE_S", 0)
    findings = outcome_of(*lines).report.findings
    assert verdict_of(findings) is Verdict.UNCHECKED and words in findings[0].message


def test_a_far_end_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "HANDSHAKE_S", 0)
    pipe = ScriptedPipe()
    pipe.output.get()
    with pytest.raises(NoVerdict, match="cannot start the harness on there: no answer"):
        connection.Connection(pipe, "there")


def test_a_slow_link_is_not_held_against_the_file():
    running = json.dumps({"stage": {"text": "calling it", "blame": "variant"}})
    state = encode("state", number=0, state={"elapsed_s": 1, "report_json": running})

    class Slow(ScriptedPipe):
        def receive(self):
            for line in super().receive():
                yield line
                select.select([], [], [], 0.2)

    pipe = Slow(state, encode("exit", number=0, exit={"status": 0, "report_json": FINISHED}))
    pipe.send = lambda data, send=pipe.send: (sent.append(data), send(data))
    sent, options = [], ExecutorOptions(Silent(), 1, Rental("H100", 60))
    with closing(PipeExecutor("there", lambda: pipe, options)) as executor:
        list(executor.run_all([DescribeJob(Setup(False, timeout_s=0.01))]))
    assert not any(b'"type": "stop"' in line for line in sent)


def test_the_agent_exits_when_the_link_falls_silent(tmp_path):
    program = "from harness.executors.pipe import agent; agent.SILENCE_S = 0; agent.serve()"
    variables = {**os.environ, "HARNESS_CACHE": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=variables, **pipes) as agent:
        assert agent.wait(60) == 0 and b'"ready"' in agent.stdout.read()


def test_a_gpu_job_imports_nothing_that_torch_and_triton_do_not_bring(far):
    modules = ["executors.pipe.agent", "worker.process.tasks", "worker.checks.one_call"]
    program = "; ".join(f"import harness.{name}" for name in modules)
    run = subprocess.run([far.python("bare"), "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_far_library_is_too_old_only_if_pip_would_refuse_it_here():
    required = " ".join(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    for name, (major, minor) in OLDEST_RELEASES.items():
        assert f" {name}>={major}.{minor}," in required or f" {name}=={major}.{minor}." in required
    assert upgrade_advice("torch", "2.9.1+cu128")
    for version in ("2.10.0a0+b558c98.nv25.11", "3.0", "of unknown version"):
        assert not upgrade_advice("torch", version)
