"""A stdio server that misbehaves as its arguments say. It uses no SDK, and so starts at once."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

FAULTS = sys.argv[1:]
NAMES = ["answer", "die", "hang", "about", "flood", "refuse"]


def list_tools(cursor: str | None) -> dict[str, Any]:
    page = int(cursor or 0)
    schema = {"type": "object", "properties": {"result": {"type": "object"}}}
    tools = [{"name": name, "inputSchema": schema} for name in NAMES[page * 2 : page * 2 + 2]]
    more = page < 2 or "endless" in FAULTS
    return {"tools": tools} | ({"nextCursor": str(page + 1)} if more else {})


def call(name: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    if name == "die":
        print("disk on fire", file=sys.stderr, flush=True)
        os._exit(7)
    while name == "flood":
        sys.stdout.write("x" * 100_000)
    if name == "about":
        about = {"env": dict(os.environ), "cwd": str(Path.cwd()), "args": FAULTS}
        return {"result": {"content": [], "structuredContent": about}}
    if name == "refuse":
        return {"error": {"code": -32602, "message": "not today"}}
    return {"result": arguments["result"]} if name == "answer" else None


def reply(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    # A test can write the answers down: by method, or by method and cursor.
    script = json.loads(Path("script").read_text()) if Path("script").exists() else {}
    key = f"{method} {params['cursor']}" if "cursor" in params else method
    if key in script:
        return script[key]
    if method == "tools/call" and params["arguments"].get("announce"):
        print('{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}')
    if method == "initialize":
        server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "fake", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **server}}
    if method == "tools/list":
        return {"result": list_tools(params.get("cursor"))}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    sys.exit(f"Like a server on an early SDK, I cannot take {method}.")


if "stubborn" in FAULTS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "parent" in FAULTS:
    child = subprocess.Popen(["sleep", "120"])
    Path("draft").write_text(f"{os.getpid()} {child.pid}")
    Path("draft").rename("pids")
if "banner" in FAULTS:
    sys.stdout.buffer.write(b"Welcome \xff\n\n[1]\n")
if "chatty" in FAULTS:
    print("noise\n" * 500_000, "token", os.environ.get("API_TOKEN"), file=sys.stderr, flush=True)
if "silent" in FAULTS:
    print("waiting for a login", file=sys.stderr, flush=True)
    time.sleep(120)
for line in sys.stdin:
    request = json.loads(line)
    with Path("requests").open("a") as requests:
        print(request.get("params", {}).get("name", request.get("method")), file=requests)
    if "id" in request and (answer := reply(request["method"], request.get("params") or {})):
        message = json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})
        print(re.sub(r'"<([\d.]+)>"', r"\1", message), flush=True)  # A number that is no float.
if "stubborn" in FAULTS:
    time.sleep(120)
