"""When a background job ends makes no difference to a replay."""

import pytest

from agent_cli.replay.messages import align

ENDING = "Background job 1 (make) exited with code 0."


def matches(tool, recorded, sent):
    call = {"assistant": [{"call": tool, "arguments": {}}]}
    before, now = align([call, {"result": recorded}], [call, {"result": sent}])
    return before == now


@pytest.mark.parametrize(
    ("tool", "plain", "noted"),
    [
        ("read_file", {"text": "a"}, {"text": "a", "jobs": ENDING}),
        ("plugin", "a", {"result": "a", "jobs": ENDING}),
        ("plugin", {"result": 1}, {"result": 1, "jobs": ENDING}),
        ("plugin", {"jobs": [1]}, {"result": {"jobs": [1]}, "jobs": ENDING}),
        ("stop_job", "Background job 1 (make) was stopped.", ENDING),
    ],
)
def test_the_end_of_a_job_is_ignored_on_either_side(tool, plain, noted):
    assert matches(tool, plain, noted)
    assert matches(tool, noted, plain)


def test_the_rest_of_a_result_and_a_field_of_the_same_name_still_count():
    assert not matches("plugin", "a", {"result": "b", "jobs": ENDING})
    assert not matches("plugin", {"jobs": "three"}, {"jobs": "four"})
