"""Words for a failure that nothing has explained."""

import sys


def unforeseen(error: Exception) -> str:
    if "--debug" in sys.argv:
        import traceback

        return "".join(traceback.format_exception(error))
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    return f"An unexpected {type(error).__name__}: {error}. Run again with --debug, and report it."
