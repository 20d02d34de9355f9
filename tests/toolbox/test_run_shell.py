from pathlib import Path

from tests.toolbox.calls import Caller


def test_a_command_runs_in_the_working_directory(call: Caller, work: Path) -> None:
    result = call("run_shell", command="pwd -P | cat; exit 3")
    assert result == {"exit_code": 3, "stdout": f"{work}\n", "stderr": ""}


def test_nothing_runs_without_consent(call: Caller, work: Path) -> None:
    call.allowed = False
    assert call("run_shell", command="touch f") == {"error": "The user refused this call."}
    assert not (work / "f").exists()


def test_an_endless_flood_ends_at_the_time_limit(call: Caller) -> None:
    assert "time limit of 0.2 s" in call("run_shell", command="yes", timeout=0.2)["error"]
