"""A project on disk whose turns are shell scripts."""

import subprocess
import time

from agent_cli.system.environment import Environment
from agent_cli.undo.checkpoints import Checkpoints


def tick():
    """Wait until a change gets a later time than the one before it. File times are coarse."""
    time.sleep(0.025)


class Project:
    def __init__(self, root, store, cwd=None, **options):
        self.root = root
        self.store = store
        self.warnings = []
        self.environment = Environment(cwd or root, Environment.of_process().variables)
        self.checkpoints = Checkpoints(
            self.environment,
            root,
            store,
            self.warnings.append,
            data_directory=store.parent,
            **options,
        )

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)

    def call(self, checkpoint, script, path=None):
        checkpoint.before_change(path and self.root / path)
        self.sh(script)
        checkpoint.after_change()

    def turn(self, script, path=None, **options):
        checkpoint = self.checkpoints.begin("talk", **options)
        self.call(checkpoint, script, path)
        return checkpoint.finish()

    def user(self, script):
        """Change files as the user, between two calls."""
        tick()
        self.sh(script)
        tick()

    def undo(self, ids=None, *, redo=False):
        plan = self.checkpoints.plan(ids, redo=redo)
        assert self.checkpoints.apply(plan) == plan
        return plan

    def read(self, name):
        return (self.root / name).read_text()

    def files(self, *, with_git=False):
        paths = [path for path in self.root.rglob("*") if with_git or ".git" not in path.parts]
        return {path: (path.lstat().st_mode, _content(path)) for path in paths}

    def plain_contents(self):
        """The text of each file in the project, beside it, and among the copies of undos."""
        paths = [*self.root.parent.rglob("*"), *self.store.with_name("undone").rglob("*")]
        files = [path for path in paths if ".git" not in path.parts and not path.is_symlink()]
        return {path.read_text() for path in files if path.is_file()}


def _content(path):
    if path.is_symlink():
        return path.readlink()
    return path.read_bytes() if path.is_file() else None
