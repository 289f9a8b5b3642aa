"""A real sshd on loopback, and behind it a Python that has only torch and Triton."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.network_guard.startup import loopback_only
from tests.support.far_machine import bare_python, write_script

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")

SSHD_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
AcceptEnv POPCORN_* LC_*
SetEnv HOME={folder}/home
"""
SSH_CONFIG = """\
Host box shared closed
    HostName 127.0.0.1
    User {user}
    IdentityFile {folder}/user_key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    StrictHostKeyChecking accept-new
    BatchMode yes
    SendEnv POPCORN_* LC_*
    RequestTTY force
Host box shared
    Port {port}
Host shared
    ControlMaster auto
    ControlPath {folder}/master
Host closed
    Port 9
"""
# Like a rented machine's, it greets on both streams and leaves the home folder.
BASHRC = """\
printf 'Welcome!\\nHalf a line'
echo 'Have fun!' >&2
cd {folder}/work
if [ -f ~/.profile_of_one_test ]; then . ~/.profile_of_one_test; fi
"""


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    """A folder with an `ssh` that knows the hosts above, and notes its process id."""
    if not (SSHD and shutil.which("ssh")):
        pytest.skip("needs OpenSSH's server and client")
    folder = tmp_path_factory.mktemp("sshd")
    for key in ("host_key", "user_key"):
        subprocess.check_call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key])
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings = {"folder": folder, "port": free.getsockname()[1], "user": getpass.getuser()}
    (folder / "sshd_config").write_text(SSHD_CONFIG.format(**settings))
    (folder / "ssh_config").write_text(SSH_CONFIG.format(**settings))
    (folder / "home").mkdir()
    (folder / "home" / ".bashrc").write_text(BASHRC.format(**settings))
    (folder / "work").mkdir()
    (folder / "work" / "json.py").write_text("raise SystemExit('a file of the far user ran')\n")
    ssh = f'echo $$ > {folder}/ssh.pid; exec {shutil.which("ssh")} -F {folder}/ssh_config "$@"'
    write_script(folder / "bin" / "ssh", ssh)
    if os.geteuid() == 0:  # as root, sshd insists on this empty folder
        Path("/run/sshd").mkdir(exist_ok=True)
    command = [SSHD, "-D", "-e", "-f", folder / "sshd_config", "-o", "LogLevel=INFO"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert "listening" in (said := server.stderr.readline()), said
        yield folder
        server.terminate()


@pytest.fixture(scope="session")
def pythons(tmp_path_factory):
    """With only torch and Triton, and with the NumPy that the emulator needs too."""
    folder = tmp_path_factory.mktemp("pythons")
    return {"bare": bare_python(folder / "bare"), "numpy": bare_python(folder / "numpy", "numpy")}


@dataclass
class FarMachine:
    folder: Path
    pythons: dict

    @property
    def cache(self):
        return self.folder / "cache"

    def python(self, kind="numpy", before=""):
        """A script that starts that Python as the far machine's own, after the shell code."""
        variables = {
            "HARNESS_CACHE": self.cache,
            "HARNESS_SIDE": "far",
            "TMPDIR": self.folder / "tmp",
            "PYTHONPATH": Path(loopback_only.__file__).parent,
            loopback_only.LOG_VARIABLE: os.environ[loopback_only.LOG_VARIABLE],
        }
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        python = self.pythons.get(kind, sys.executable)
        script = f'export {exports}\n{before}\nexec {python} "$@"'
        return write_script(self.folder / "python", script)

    def on(self, kind="numpy", before=""):
        return "--on", f"ssh:box:{self.python(kind, before)}"

    def processes(self):
        """The ids of all that run there."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"TMPDIR={self.folder}/tmp".encode() in (process / "environ").read_bytes():
                    found.append(int(process.name))
            except OSError:
                continue
        return found


@pytest.fixture
def far(tmp_path, pythons):
    return FarMachine(tmp_path / "far", pythons)


@pytest.fixture
def login_script(sshd):
    """A file that the far shell runs before each command."""
    script = sshd / "home" / ".profile_of_one_test"
    yield script
    script.unlink(missing_ok=True)


@pytest.fixture
def laptop(harness, sshd):
    """The real command, with the `ssh` that knows `box`."""
    harness.variables["PATH"] = f"{sshd}/bin{os.pathsep}{os.environ['PATH']}"
    return harness
