"""Where the work is done: the user's config, the project and its trust, and the checkpoints."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.assistant import agents
from agent_cli.assistant.notices import Notices
from agent_cli.assistant.options import Options
from agent_cli.assistant.saved_settings import restored
from agent_cli.config import file
from agent_cli.config.resolve import Overrides, resolve
from agent_cli.config.settings import Settings
from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.storage import catalog
from agent_cli.storage.journal import Journal
from agent_cli.system import paths
from agent_cli.system.paths import find_root
from agent_cli.tooling.context import CallContext

if TYPE_CHECKING:
    from agent_cli.project.config import ProjectConfig
    from agent_cli.project.trust import Project
    from agent_cli.undo.checkpoints import Checkpoints

NOT_TRUSTED = (
    "This project's own config, tools, skills and hooks are skipped, because they are new or have "
    "changed. Run `agent trust` to see and allow them."
)


class Workspace:
    """All that can be known before anything slow is done. Making one raises UsageError if the
    options or the config are wrong, and starts nothing."""

    def __init__(self, options: Options, notices: Notices | None = None) -> None:
        self.notices = notices or Notices()
        """Those that concern every conversation."""
        self.environment = options.environment
        self.config = file.load(self.environment)
        self.root = find_root(self.environment.cwd)
        self.project: Project | None = None
        """None if the project is ignored, or has no files that need trust."""
        self.project_config: ProjectConfig | None = None
        temporary = self.environment.path(self.environment.variables.get("TMPDIR") or "/tmp")
        self.scratch = temporary / f"agent-{os.urandom(8).hex()}"
        """A directory that lasts until `close`. Whoever first needs it makes it."""
        self._trust_was_checked = False
        if options.use_project and layout.has_own_files(self.root):
            self._read_project()
        overrides = replace(
            options.overrides,
            project=self.project_config.values if self.project_config else {},
            agent=agents.load_agent(options.agent, options) if options.agent else None,
        )
        self.given = replace(options, overrides=overrides)
        """The options as they were given, with the project's and the agent's settings."""
        self.resumed = conversation_to_resume(options)
        self.options = self.given
        """The same, over what the resumed conversation has saved."""
        if self.resumed:
            self.options = restored(self.given, catalog.read(self.resumed).settings)
        self.settings = resolve(self.config, self.overrides)

    @property
    def overrides(self) -> Overrides:
        return self.options.overrides

    def opening_prompt(self) -> str:
        """The named agent's prompt, which leads the first message. Raises if it lacks a value."""
        return "" if self.resumed else agents.opening_prompt_of(self.options)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def checkpoints(self, settings: Settings) -> "Checkpoints":
        from agent_cli.undo.checkpoints import Checkpoints

        return Checkpoints(
            self.environment,
            self.root,
            self._checkpoint_store,
            self.notices.warn,
            writable=self.call_context(settings).writable,
            data_directory=paths.data_dir(),
            inform=self.notices.inform,
        )

    def results_of(self, journal: Journal) -> Path:
        """The directory for a conversation's long results. It may not exist yet."""
        if journal.saves:
            return catalog.results_of(journal.future_id)
        return self.scratch / "results" / journal.future_id

    @property
    def has_checkpoints(self) -> bool:
        """Whether any project has a checkpoint. It spares a plain run the import of that code."""
        return self._checkpoint_store.exists()

    def save_rules(self, rules: Sequence[str]) -> None:
        """Allow these in this project from now on."""
        path = file.save_rules(self.root, rules)
        self.config.saved_rules.setdefault(str(self.root), []).extend(rules)
        self.notices.inform(f"Saved in {path}.")

    def call_context(self, settings: Settings) -> CallContext:
        """What every call is told of where it runs. It allows nothing until a call is checked."""
        directories = tuple(map(self.environment.real_path, settings.permissions.add_dir))
        return CallContext(
            environment=self.environment,
            directories=directories,
            writable=(self.root, *directories),
        )

    def check_trust(self) -> None:
        """Warn of what is skipped. Raises UsageError if trusted files have changed since."""
        project = self.project
        if not project:
            return
        if not self._trust_was_checked:
            from agent_cli.assistant.project_files import report_unsupported

            report_unsupported(project, self.notices.inform, remember=self.options.save)
        elif project.trusted_parts:
            self._reread_project(project)
        self._trust_was_checked = True
        if not project.trusted_parts:
            self.notices.warn(NOT_TRUSTED)
        elif skipped := ", ".join(project.untrusted_parts):
            self.notices.warn(
                "Some of this project's files are skipped, because they are new or have changed: "
                f"{skipped}. Run `agent trust` to see and allow them."
            )

    def trusted_paths(self, *parts: str) -> list[Path]:
        trusted = self.project.trusted_parts if self.project else set()
        return [self.root / part for part in parts if part in trusted]

    @property
    def _checkpoint_store(self) -> Path:
        is_saved = self.options.checkpoints in ("saved", "saved_if_sandboxed")
        return (paths.data_dir() if is_saved else self.scratch) / "checkpoints"

    def _read_project(self) -> None:
        from agent_cli.project.config import load_config
        from agent_cli.project.trust import Project

        project = Project(self.environment)
        config = load_config(project)  # It refuses to go on if a trusted guard has gone.
        if project.parts:
            self.project = project
            self.project_config = config

    def _reread_project(self, project: "Project") -> None:
        """Take up the files as they are now. What was skipped at the start stays skipped."""
        current = project.reread()
        if not project.trusted_parts.isdisjoint(current.untrusted_parts):
            raise UsageError("The project's config has changed. Run `agent trust`, then try again.")
        current.trusted_parts -= set(project.untrusted_parts)
        self.project = current


def conversation_to_resume(options: Options) -> str | None:
    if options.resume is not None:
        return catalog.find(options.resume)
    if not options.latest:
        return None
    cwd = options.environment.cwd
    if options.here:
        return catalog.latest_in("this directory", cwd.__eq__)
    root = find_root(cwd)

    def holds(directory: Path) -> bool:
        """Whether the directory is in this project, and not in another one inside it."""
        return directory.is_relative_to(root) and find_root(directory) == root

    return catalog.latest_in("this project", holds, or_unplaced=True)
