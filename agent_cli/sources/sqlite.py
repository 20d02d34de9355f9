from agent_cli.sources.databases.database import FileOptions as SqliteOptions
from agent_cli.sources.databases.sqlite import open_source

__all__ = ["SqliteOptions", "open_source"]
