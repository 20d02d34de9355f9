import os
import time
from pathlib import Path

from agent_cli import tool


@tool
def double(number: int) -> int:
    """Double a number."""
    return number * 2


@tool
def echo(text: str) -> str:
    """Print a text, and return it."""
    print("printed", text)
    os.system("echo from a child")
    return text


@tool
def wait_for(file: str) -> str:
    """Block until a file exists."""
    Path(f"{file}.awaited").touch()
    while not Path(file).exists():
        time.sleep(0.01)
    return "there"


@tool(confirm=True)
def touch(file: str, note: str = "") -> str:
    """Create a file."""
    Path(file).touch()
    return "touched"
