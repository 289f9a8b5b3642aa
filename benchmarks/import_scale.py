"""How `import --history` scales with the number of files: `python -m benchmarks.import_scale`.

The repositories are synthetic: two commits for each file, of 200 lines.
"""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.ledger_scale import measure
from harness.commands.init import init_home

SIZES = (125, 500, 2_000)
BODY = "".join(f"    step_{line} = data * {line}\n" for line in range(200))


def make_repository(folder: Path, files: int) -> None:
    commits = []
    for number in range(2 * files):
        source = f"def custom_kernel(data):\n{BODY}    return {number}\n"
        commits.append(
            f"commit refs/heads/main\ncommitter none <> {number + 1} +0000\ndata 4\nEdit\n"
            f"M 100644 inline try{number // 2}/submission.py\ndata {len(source)}\n{source}\n"
        )
    subprocess.run(["git", "init", "--quiet", "--initial-branch", "main", folder], check=True)
    history = "".join(commits).encode()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=history, check=True)
    subprocess.run(["git", "reset", "--quiet", "--hard"], cwd=folder, check=True)


def main() -> None:
    print(f"{'versions':>9}{'wall':>10}{'CPU':>10}")
    for files in SIZES:
        with tempfile.TemporaryDirectory() as home:
            make_repository(Path(home, "work"), files)
            workspace = init_home(Path(home, "workspace")).folder
            wall_s, cpu_s = measure("import ../work --history", workspace, {"HOME": home})
            print(f"{2 * files:9}{wall_s:8.1f} s{cpu_s:8.1f} s")


if __name__ == "__main__":
    main()
