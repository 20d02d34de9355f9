"""The bundled tools go with every request, so their schemas have a budget."""

import json

import pytest

from tests.support.replies import text


@pytest.mark.parametrize(("flags", "budget"), [([], 2_300), (["--toolbox", "work"], 4_050)])
def test_the_bundled_tools_stay_small(agent, endpoint, flags, budget):
    (agent.home / "tools" / "sample_tools.py").unlink()
    endpoint.play(text("Hi."))
    agent("ask", *flags, "go")
    assert len(json.dumps(endpoint.bodies[0]["tools"])) <= budget
