"""Reads the local files that a call uploads, and refuses those that must not leave."""

import mimetypes
import os
import stat
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import ToolError
from agent_cli.files.secret_files import looks_secret
from agent_cli.tooling.context import current_call
from agent_cli.util.secrets import redact

_MAX_UPLOAD_BYTES = 50_000_000


class Upload(NamedTuple):
    """A file in the form that HTTPX takes for a part of a multipart body."""

    name: str
    content: bytes
    media_type: str


def read_upload(path: object, accepted_type: str | None) -> Upload:
    real_path = check_upload(path)
    with real_path.open("rb") as file:
        content = file.read(_MAX_UPLOAD_BYTES)
    text = content.decode("latin-1")
    if redact(text) != text:
        raise ToolError(f"{path} holds one of the user's keys, and is never uploaded.")
    if accepted_type and "*" not in accepted_type and "," not in accepted_type:
        return Upload(real_path.name, content, accepted_type)
    guessed_type, compression = mimetypes.guess_type(real_path.name)
    if compression or not guessed_type:
        guessed_type = "application/octet-stream"
    return Upload(real_path.name, content, guessed_type)


def check_upload(path: object) -> Path:
    """The real path of a file that may be uploaded. No approval overrides these checks."""
    context = current_call()
    try:
        given_path = context.environment.path(str(path))
        real_path = Path(os.path.realpath(given_path, strict=True))
        status = real_path.stat()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ToolError(f"Cannot upload {str(path)[:200]}: {cause}. Give a file's path.") from None
    allowed = [context.environment.cwd, *context.directories]
    if not any(real_path.is_relative_to(directory.resolve()) for directory in allowed):
        raise ToolError(f"{path} is outside the working directory, and is never uploaded.")
    if looks_secret(given_path) or looks_secret(real_path):
        raise ToolError(f"{path} looks like a file with secrets, and is never uploaded.")
    if not context.restrictions.may_read(real_path):
        raise ToolError(f"A rule of the user's keeps {path} from being read, or uploaded.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a plain file. Give a file's path.")
    if status.st_size > _MAX_UPLOAD_BYTES:
        raise ToolError(f"{path} is over {_MAX_UPLOAD_BYTES // 1_000_000} MB, too large to upload.")
    return real_path
