"""Compares a screen with its snapshot.

After a deliberate change to the look, run the tests with UPDATE_SNAPSHOTS=1 and read the new files.
"""

import os
import re
from pathlib import Path

SNAPSHOTS = Path(__file__).with_name("snapshots")
_VARYING = {
    r"\d+ ms|\d+\.\d s": "0 ms",
    r"[\d,.]+ tok/s": "0 tok/s",
    r"127\.0\.0\.1:\d{5}": "127.0.0.1:00000",
    r"resume [0-9a-f]{8}": "resume 00000000",
    r"\w{3} \d\d \d\d:\d\d": "Jan 01 00:00",
}


def assert_snapshot(name, screen):
    for pattern, fixed in _VARYING.items():
        screen = re.sub(pattern, fixed, screen)
    file = SNAPSHOTS / f"{name}.txt"
    if os.getenv("UPDATE_SNAPSHOTS"):
        file.write_text(screen + "\n", "utf-8")
    assert screen + "\n" == file.read_text("utf-8")
