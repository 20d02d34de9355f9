"""What a checkpoint costs: on 50,000 files beside `git status`, and in the sandbox beside `cp -a`.

Run it as `python -m benchmarks.checkpoints`. An argument such as 0.1 makes the projects smaller.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agent_cli.system.environment import Environment
from agent_cli.undo.checkpoints import Checkpoints
from benchmarks.measuring import Cost, alternating, report

FILES_PER_DIRECTORY = 20
MEGABYTE = 1_000_000
SETTLING_SECONDS = 2.5  # A checkpoint reads a file that is newer than this a second time.


def timed(work: Callable[[], object]) -> Cost:
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started)


def git(root: Path, *arguments: str) -> None:
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def write_code(top: Path, files: float) -> None:
    for number in range(max(1, int(files) // FILES_PER_DIRECTORY)):
        directory = top / f"package{number // 50}" / f"part{number}"
        directory.mkdir(parents=True)
        for file in range(FILES_PER_DIRECTORY):
            (directory / f"file{file}.py").write_text(f"value = {number}, {file}\n" * 50)


def write_data(top: Path, megabytes: float) -> None:
    """Half in one file, and half in files of 1 MB. None of it can be compressed."""
    top.mkdir(parents=True)
    with (top / "database").open("wb") as database:
        for number in range(int(megabytes) // 2):
            database.write(os.urandom(MEGABYTE))
            (top / f"photo{number}").write_bytes(os.urandom(MEGABYTE))


def commit(root: Path) -> None:
    git(root, "init")
    git(root, "add", "-A")
    git(root, "commit", "-m", "files")


def create_repository(root: Path, scale: float) -> None:
    write_code(root, 50_000 * scale)
    commit(root)


def create_application(root: Path, scale: float) -> None:
    write_code(root / "src", 2_000 * scale)
    write_code(root / "node_modules", 40_000 * scale)
    write_code(root / ".venv/lib/site-packages", 15_000 * scale)
    (root / ".venv/pyvenv.cfg").touch()
    write_data(root / "data", 1_000 * scale)
    (root / ".gitignore").write_text("node_modules/\n.venv/\ndata/\n")
    commit(root)


def create_folder(root: Path, scale: float) -> None:
    write_code(root / "notes", 5_000 * scale)
    write_data(root / "pictures", 200 * scale)


class Turns:
    """Turns that each change one file."""

    def __init__(self, root: Path, *, sandboxed: bool) -> None:
        self.store = root.with_name("store")
        self._root = root
        self._sandboxed = sandboxed
        self._checkpoints = Checkpoints(Environment.of_process(), root, self.store, sys.exit)

    def begin(self) -> None:
        self._turn = self._checkpoints.begin(None, sandboxed=self._sandboxed)
        self._turn.before_change()

    def finish(self) -> None:
        (self._root / "changed.py").write_text(f"time = {time.time()}\n")
        self._turn.after_change()
        if not self._turn.finish():
            raise SystemExit("The checkpoint missed the change.")


def measure_repository(root: Path) -> None:
    turns = Turns(root, sandboxed=False)
    first = timed(turns.begin)
    turns.finish()
    jobs = {"status": partial(git, root, "status"), "begin": turns.begin, "finish": turns.finish}
    costs = alternating(9, {name: partial(timed, job) for name, job in jobs.items()})
    status = costs["status"].seconds
    report("The first checkpoint / git status", first.seconds, status)
    report("A later checkpoint / git status", costs["begin"].seconds, status)
    report("Recording what the turn changed / git status", costs["finish"].seconds, status)


def measure_sandbox(root: Path) -> None:
    turns = Turns(root, sandboxed=True)
    first = timed(turns.begin)
    stored = megabytes_in(turns.store)
    turns.finish()
    jobs = {"begin": turns.begin, "finish": turns.finish}
    costs = alternating(5, {name: partial(timed, job) for name, job in jobs.items()})
    copy = timed(partial(subprocess.run, ["cp", "-a", root, root.with_name("copy")], check=True))
    report("The first checkpoint / cp -a", first.seconds, copy.seconds)
    report("Its size / the directory's", stored, megabytes_in(root), "MB")
    report("A later checkpoint / cp -a", costs["begin"].seconds, copy.seconds)
    report("Recording what the turn changed / cp -a", costs["finish"].seconds, copy.seconds)


def megabytes_in(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / MEGABYTE


def main() -> None:
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    projects = {
        "A large repository": (create_repository, measure_repository),
        "In the sandbox, with packages and ignored data": (create_application, measure_sandbox),
        "In the sandbox, outside git": (create_folder, measure_sandbox),
    }
    for title, (create, measure) in projects.items():
        print(title)
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "project").resolve()
            create(root, scale)
            time.sleep(SETTLING_SECONDS)
            measure(root)


if __name__ == "__main__":
    main()
