"""The old home of these names."""

from agent_cli.tooling.file_paths import readable_path as readable_path
from agent_cli.tooling.file_paths import roots as roots
