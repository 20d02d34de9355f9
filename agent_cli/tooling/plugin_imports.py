"""The old home of this name."""

from agent_cli.tooling.plugins.imports import Namespace as Namespace
