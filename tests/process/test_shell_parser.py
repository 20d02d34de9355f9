import pytest

from agent_cli.process.shell_parser import ShellLine


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cat < 'a b' >> out 2>&1", [("a b", False), ("out", True)]),
        ("make &> log; echo >| x >& y", [("log", True), ("x", True), ("y", True)]),
        ("sh -c 'echo a > inner'", [("inner", True)]),
        ("cat <<E > out\ntext\nE", [("out", True)]),
        ("cat < <(echo) >&2 3>&-", []),
    ],
)
def test_the_files_of_redirections_are_listed(line, expected):
    assert ShellLine(line).redirections == expected
