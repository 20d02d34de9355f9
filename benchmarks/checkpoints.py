"""What a checkpoint costs on 50,000 files, compared with `git status`.

Run it as `python -m benchmarks.checkpoints`.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agent_cli.system.environment import Environment
from agent_cli.undo.checkpoints import Checkpoints
from benchmarks.measuring import Cost, alternating, report

DIRECTORIES = 2_500
FILES_PER_DIRECTORY = 20


def timed(work: Callable[[], object]) -> Cost:
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started)


def git(root: Path, *arguments: str) -> None:
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def create_repository(root: Path) -> None:
    for number in range(DIRECTORIES):
        directory = root / f"package{number // 50}" / f"part{number}"
        directory.mkdir(parents=True)
        for file in range(FILES_PER_DIRECTORY):
            (directory / f"file{file}.py").write_text(f"value = {number}, {file}\n" * 50)
    git(root, "init")
    git(root, "add", "-A")
    git(root, "commit", "-m", "files")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "project")
        create_repository(root)
        checkpoints = Checkpoints(Environment.of_process(), root, Path(scratch, "store"), print)
        turns = []

        def begin() -> None:
            turns.append(checkpoints.begin(None))
            turns[-1].before_change(None)

        def finish() -> None:
            (root / "changed.py").write_text(f"turn = {len(turns)}\n")
            turns[-1].after_change()
            if not turns[-1].finish():
                raise SystemExit("The checkpoint missed the change.")

        first = timed(begin)
        finish()
        jobs = {"status": partial(git, root, "status"), "begin": begin, "finish": finish}
        costs = alternating(9, {name: partial(timed, job) for name, job in jobs.items()})
        status = costs["status"].seconds
        report("The first checkpoint / git status", first.seconds, status)
        report("A later checkpoint / git status", costs["begin"].seconds, status)
        report("Recording what the turn changed / git status", costs["finish"].seconds, status)


if __name__ == "__main__":
    main()
