"""The real starter model. Run with `pytest -m local_model`; the first run downloads 3.4 GB."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.command import AGENT

pytestmark = pytest.mark.local_model


def agent(*arguments):
    # The model is kept between runs, and no Ollama of the user's stands in for it.
    cache = Path.home() / ".cache" / "agent-cli-tests"
    env = os.environ | {"AGENT_CLI_HOME": str(cache), "OLLAMA_MODELS": str(cache / "none")}
    done = subprocess.run([AGENT, *arguments], env=env, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_chooses_a_tool_and_answers_from_the_result():
    result = json.loads(agent("ask", "--json", "--no-save", "What is 1234 * 5678?"))
    assert [(c["name"], c["result"]) for c in result["tool_calls"]] == [
        ("calculate", {"result": 7006652})
    ]
    assert "7006652" in result["answer"].replace(",", "")


def test_doctor():
    assert "called a tool" in agent("doctor")
