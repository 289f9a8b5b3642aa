"""`--ray`, against a real cluster of two nodes on loopback."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from tests.support.workspaces import PLAIN_VARIANT

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

# Left alone, Ray reaches outside this machine in three ways.
LOOPBACK_ONLY = {
    # It learns the node's address by aiming a socket at a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # It reports usage, and if that is off it reports so. An empty URL fails before any socket.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
}
# As in the documented recipe.
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0123456789abcdef" * 4}
# It asks cloud metadata services where it is, unless this file is in HOME.
CLUSTER_CONFIG = "ray_bootstrap_config.yaml"

NODES = """\
import json, os, sys, threading
from ray.cluster_utils import Cluster

def node(name, **settings):
    os.environ["HARNESS_NODE"] = name
    return cluster.add_node(
        num_cpus=1, num_gpus=1, object_store_memory=80 << 20, node_ip_address="127.0.0.1",
        include_dashboard=False, include_log_monitor=False, **settings,
    )

cluster = Cluster()
quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
node("head", no_monitor=True, _system_config=quick)
second = node("second").all_processes["raylet"][0].process
# Its workers outlive it for as long as it is left unreaped.
threading.Thread(target=second.wait, daemon=True).start()
authentication = {k: v for k, v in os.environ.items() if k.startswith("RAY_AUTH")}
print(json.dumps([cluster.address, second.pid, authentication]), flush=True)
sys.stdin.read()
cluster.shutdown()
"""
# On the second node it calls the test, and then waits to be killed.
DOOMED_VARIANT = f"""\
import os, socket

print("ran on", os.environ["HARNESS_NODE"])
if os.environ["HARNESS_NODE"] == "second":
    socket.create_connection(("127.0.0.1", PORT)).recv(1)

{PLAIN_VARIANT}"""
DRIVER = """\
import json, sys
from harness.core.errors import HarnessError
from harness.core.jobs import InspectJob, Setup
from harness.core.problem import Ranking
from harness.core.progress import Silent
from harness.executors import cluster
from harness.executors.executor import Comparison

def refusal(call):
    try:
        call()
    except HarnessError as error:
        return str(error)

executor = cluster.RayExecutor(sys.argv[1])
files = {
    "reference.py": "generate_input = check_implementation = None",
    "submission.py": "import os; print(os.environ['HARNESS_NODE']); custom_kernel = None",
}
job = InspectJob(Setup(True, files), ())
outcomes = executor.compare(Comparison({"a": [job] * 2, "b": [job] * 2}, Ranking.GEOM), Silent())
places = [outcome.stdout for each in outcomes.values() for outcome in each]
cluster.harness_version = lambda: "another"
other = refusal(lambda: list(executor.run_all([job])))
print(json.dumps([places, executor.capacity(emulated=False), other]))
"""


@pytest.fixture
def cluster(harness):
    """The address, the process id of the second node, and the variables for a driver."""
    home = harness.folder.parent / "home"
    home.mkdir()
    (home / CLUSTER_CONFIG).write_text("{}")
    variables = {**os.environ, **LOOPBACK_ONLY, **TOKEN, "HOME": str(home)}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short,  # for Unix sockets
        subprocess.Popen(
            [sys.executable, "-c", NODES],
            env={**variables, "RAY_TMPDIR": short},
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as nodes,
    ):
        address, second, authentication = json.loads(nodes.stdout.readline())
        harness.variables = LOOPBACK_ONLY | authentication
        yield address, second, variables | authentication


@needs_ray
@pytest.mark.slow
def test_a_cluster_keeps_a_comparison_on_one_node_and_survives_the_loss_of_another(
    harness, cluster
):
    address, second, variables = cluster
    driver = [sys.executable, "-c", DRIVER, address]
    places, capacity, other = json.loads(subprocess.check_output(driver, env=variables))
    assert places in (["head\n"] * 4, ["second\n"] * 4)
    assert capacity == 2
    assert "has another version of the harness" in other

    with socket.create_server(("127.0.0.1", 0)) as listener:
        harness.add("plain_v1", DOOMED_VARIANT.replace("PORT", str(listener.getsockname()[1])))
        with harness.start("check", "--on", "emulator", "--ray", address, "--json") as check:
            listener.settimeout(300)
            with listener.accept()[0] as doomed:
                os.kill(second, signal.SIGKILL)
                stdout, stderr = check.communicate(timeout=300)
                assert doomed.recv(1) == b"", "the lost node's worker is gone too"
    assert check.returncode == 0, stderr
    (result,) = json.loads(stdout)["results"]
    assert result["verdict"] == "pass"
    assert result["stdout"] == "ran on head\n" * 2


@needs_ray
@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("127.0.0.1:9", 3, "no Ray cluster answers at 127.0.0.1:9"),
        ("127.0.0.1", 2, "is not a Ray address"),
    ],
)
def test_a_bad_address_is_one_line(harness, address, status, message):
    harness.variables = LOOPBACK_ONLY
    run = harness("bench", "--ray", address)
    assert run.status == status
    assert message in run.stderr.splitlines()[-1] and "Traceback" not in run.stderr


def test_without_ray_the_command_to_install_it_is_given(monkeypatch):
    from harness.core.errors import HarnessError
    from harness.executors.cluster import RayExecutor

    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(HarnessError, match="-m pip install ray"):
        RayExecutor("127.0.0.1:9")
