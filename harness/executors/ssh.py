"""`--on ssh:HOST`. It runs the system's `ssh`, so the user's configuration and keys apply."""

import os
import re
import shlex
import shutil
from contextlib import closing

from harness.core.errors import HarnessError
from harness.executors.executor import ExecutorOptions
from harness.executors.pipe.bootstrap import LAUNCHER
from harness.executors.pipe.command import CommandPipe
from harness.executors.pipe.executor import PipeExecutor

_ADDRESS = re.compile(
    r"(?://)?(?P<host>(?:[^\s:/-][^\s:/]*@)?(?:\w[\w.+-]*|\[[\w:.%]+\]))"
    r"(?::(?P<port>\d+))?(?::(?P<home>~[\w.-]*/)?(?P<python>.+))?"
)
_OPTIONS = (
    # A terminal would change the bytes, and a host's own command would replace ours.
    "RequestTTY=no",
    "RemoteCommand=none",
    # The files that run there, and the machine's owner, get no way back into this one.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    # A shared connection that is open is used, but none is opened: others would lose it when this
    # command ends, and would inherit the settings above.
    "ControlMaster=no",
    # A rented machine that has been stopped often does not answer at all.
    "ConnectTimeout=30",
)
# `ssh` passes on the variables that match SendEnv, which on most systems names the locale.
_WITHHELD = re.compile(r"POPCORN_\w+|LANG|LC_\w+", re.IGNORECASE)
# Python's exit status after an error, and a shell's for a program that it cannot run or find.
_PYTHON_FAILED = (1, 126, 127)


def open_executor(address: str, options: ExecutorOptions) -> closing[PipeExecutor]:
    command = ssh_command(address)
    variables = {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}
    return closing(PipeExecutor(f"ssh:{address}", lambda: _SshPipe(command, variables), options))


def ssh_command(address: str) -> list[str]:
    if not (parts := _ADDRESS.fullmatch(address)):
        raise HarnessError(
            f"ssh:{address} is not an SSH address. Write ssh:[USER@]HOST[:PORT][:PYTHON], and put "
            "any other setting in ~/.ssh/config."
        )
    if not shutil.which("ssh"):
        raise HarnessError("there is no `ssh` on the PATH. Install OpenSSH's client.")
    flags = [word for option in _OPTIONS for word in ("-o", option)]
    if parts["port"]:
        flags += ["-p", parts["port"]]
    # The far shell expands `~` only if it is not quoted.
    python = (parts["home"] or "") + shlex.quote(parts["python"] or "python3")
    host = re.sub(r"[\[\]]", "", parts["host"])
    return ["ssh", *flags, "--", host, f"{python} -c {shlex.quote(LAUNCHER)}"]


class _SshPipe(CommandPipe):
    def advice(self) -> str:
        if self.status == os.EX_CANTCREAT:
            remedy = "Make room there, or set HARNESS_CACHE there to a folder that can be written."
        elif self.status in _PYTHON_FAILED:
            remedy = (
                "Name a Python that has torch and Triton, as in "
                "`--on ssh:HOST:/path/to/bin/python`."
            )
        else:
            remedy = "Make sure that `ssh HOST echo ok` prints ok."
        return f"{remedy} `--on local` runs here instead."
