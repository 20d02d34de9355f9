from agent_cli.sources.databases.postgres import default_name, open_source
from agent_cli.sources.databases.servers import ServerOptions as PostgresOptions

__all__ = ["PostgresOptions", "default_name", "open_source"]
