from datetime import datetime

import pytest

from tests.toolbox.calls import Caller


@pytest.mark.parametrize(
    ("given", "zone"),
    [
        ("Asia/Tokyo", "Asia/Tokyo"),
        ("tokyo", "Asia/Tokyo"),
        ("New York", "America/New_York"),
        ("São Paulo, Brazil", "America/Sao_Paulo"),
        ("utc", "UTC"),
        ("GMT+3", "UTC+03:00"),
        ("-03:30", "UTC-03:30"),
    ],
)
def test_spellings_of_a_zone(call: Caller, given: str, zone: str) -> None:
    assert call("current_time", timezone=given)["timezone"] == zone


def test_the_time_carries_its_offset_and_weekday(call: Caller) -> None:
    now = call("current_time", timezone="Tokyo")
    assert now["time"].endswith("+09:00")
    assert now["weekday"] == datetime.fromisoformat(now["time"]).strftime("%A")


def test_local_time_is_the_default(call: Caller) -> None:
    assert call("current_time")["timezone"] == datetime.now().astimezone().tzname()


@pytest.mark.parametrize("given", ["Atlantis", "東京", "../UTC"])
def test_an_unknown_zone_is_an_error(call: Caller, given: str) -> None:
    assert "IANA" in call("current_time", timezone=given)["error"]
