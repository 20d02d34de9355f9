"""Reads the files that a batch's rows name, as in `--attach '{file}'`."""

import os
from hashlib import sha256

from agent_cli.assistant.attachments import Attachment, read_attachment, read_bytes
from agent_cli.errors import UsageError, Warn
from agent_cli.files.secret_files import looks_secret
from agent_cli.system.environment import Environment
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class RowFiles:
    """The input chooses these files, not the user, so a secret file or a device is refused."""

    environment: Environment
    warn: Warn

    def read(self, name: str) -> Attachment:
        """Raises UsageError if the file cannot be attached."""
        self._check(name)
        return read_attachment(name, self.environment, self.warn)

    def digest(self, name: str) -> str:
        """The digest of the file's content, or "" if it cannot be attached."""
        try:
            self._check(name)
            return sha256(read_bytes(name, self.environment.cwd)).hexdigest()
        except UsageError:
            return ""

    def _check(self, name: str) -> None:
        path = self.environment.path(name)
        if not os.path.isfile(path):  # noqa: PTH113 - Path's raises for a name that is too long.
            raise UsageError(f"There is no file {name} to attach. Check the path.")
        if looks_secret(path) or looks_secret(path.resolve()):
            raise UsageError(
                f"{name} may hold secrets, and was not sent. Rename it if it has none."
            )
