"""Create .venv and install the harness into it: `python scripts/make_venv.py [EXTRA...]`.

If this Python has a GPU build of torch, the new environment uses its packages, and neither torch
nor Triton is replaced.
"""

import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BORROWED = "gpu-python.pth"


def main(extras: list[str]) -> None:
    if sys.platform != "linux":
        sys.exit(
            "The harness needs Linux, as Triton does. Use WSL, a container or a virtual machine."
        )
    if sys.version_info < (3, 11):  # noqa: UP036  (this runs before anything checks the version)
        sys.exit("The harness needs Python 3.11 or newer. Try `make PYTHON=python3.12 ...`.")
    import tomllib

    print("Setting up .venv. The first time, this takes a few minutes.", flush=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(VENV)}))
    if not (VENV / "bin" / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    if Path(sys.prefix).resolve() != VENV and has_gpu_torch():
        folders = [*site.getsitepackages(), site.getusersitepackages()]
        lines = (f"import site; site.addsitedir({folder!r})\n" for folder in folders)
        (packages / BORROWED).write_text("".join(lines))

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [
        requirement for extra in extras for requirement in project["optional-dependencies"][extra]
    ]
    if (packages / BORROWED).exists():
        wanted = [each for each in wanted if not re.match(r"(torch|triton)\b", each)]
    pip_install(*wanted)
    pip_install("--no-deps", "--editable", str(ROOT))


def has_gpu_torch() -> bool:
    test = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", test], capture_output=True).returncode == 0


def pip_install(*arguments: str) -> None:
    command = [str(VENV / "bin" / "python"), "-m", "pip", "install", "--quiet", *arguments]
    if subprocess.run(command).returncode:
        sys.exit("pip could not install the harness's dependencies; its message is above.")


if __name__ == "__main__":
    main(sys.argv[1:])
