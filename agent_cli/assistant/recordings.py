"""Opens the file of `record` or `replay`."""

import os
from typing import TYPE_CHECKING

from agent_cli.system.environment import Environment

if TYPE_CHECKING:
    from agent_cli.replay.recording import Recorder, Replay

FileName = str | os.PathLike[str]


def open_recording(
    record: FileName | None, replay: FileName | None, environment: Environment
) -> "Recorder | Replay | None":
    if record:
        from agent_cli.replay.recording import recorder_for

        return recorder_for(environment.path(record))
    if replay:
        from agent_cli.replay.recording import Replay

        return Replay(environment.path(replay))
    return None
