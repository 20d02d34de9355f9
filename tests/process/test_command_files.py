import shlex
from pathlib import Path

import pytest

from agent_cli.process.command_files import command_files

FILES = (
    *("a.py", "job", "app.log", "token.txt", "Makefile", "tools/guard", "tools/main.py"),
    *("sub/b.py", "data/shop.db", "node_modules/a.js", ".venv/pyvenv.cfg", ".venv/bin/serve"),
)


@pytest.fixture
def root(tmp_path):
    root = tmp_path.resolve() / "my project"
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / ".git").mkdir()
    (root / "link.py").symlink_to("tools/main.py")
    return root


def files_of(command, root, **variables):
    variables["CLAUDE_PROJECT_DIR"] = str(root)
    return command_files(command, root, home=Path("/home/me"), variables=variables)


def names(paths, root):
    return {str(path.relative_to(root)) for path in paths if root in path.parents}


SCRIPTS = [
    ("python job", ["job"]),
    ("python a.py app.log", ["a.py"]),
    ("sh -c 'cd sub && python b.py'", ["sub/b.py"]),
    ("bash -lc 'cd tools && sh guard'", ["tools/guard"]),
    ("env MODE=1 python3 -u a.py", ["a.py"]),
    ("uv --directory tools run main.py", ["main.py", "tools/main.py"]),
    ("python -m tools.main", ["tools/main.py"]),
    ("sh missing.sh", ["missing.sh"]),
    ("./missing", ["missing"]),
    ("sh ~/mine.sh", ["/home/me/mine.sh"]),
    ("ruff format a.py", []),
    ("uv run ruff format a.py", []),
    ("tee -a app.log", []),
    ("python -c 'print(1)'", []),
]
SHELL_SCRIPTS = [
    ('"$CLAUDE_PROJECT_DIR"/tools/guard', ["tools/guard"]),
    ("python3 -u ${CLAUDE_PROJECT_DIR:-.}/a.py app.log", ["a.py"]),
    ('uv run "$(git rev-parse --show-toplevel)/a.py"', ["a.py"]),
    ('sh "$(pwd)/job"', ["job"]),
    ("jq -r .x | { read x; MODE=1 ./tools/guard; }", ["tools/guard"]),
    ('echo "$(python a.py)"', ["a.py"]),
    ("# It's a guard.\nsh missing.sh", ["missing.sh"]),
    ("(cd sub; true); python job", ["job"]),
    ('D=tools; sh "$D/guard"', ["tools/guard"]),
    ("python < job", ["job"]),
    ("cat job | sh", ["job"]),
    (". ./job", ["job"]),
    ("eval 'sh job'", ["job"]),
    ("python -c 'print(1)' >> app.log 2>&1", []),
    ("sh $UNKNOWN/x.sh", []),
]


@pytest.mark.parametrize(("line", "expected"), SCRIPTS + SHELL_SCRIPTS)
def test_the_scripts_of_a_line(root, line, expected):
    assert files_of(line, root).scripts == [root / name for name in expected]
    assert files_of(["sh", "-c", line], root).scripts == [root / name for name in expected]


@pytest.mark.parametrize(("line", "expected"), SCRIPTS)
def test_a_list_of_words_gives_the_same_as_its_line(root, line, expected):
    assert files_of(shlex.split(line), root) == files_of(line, root)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sh", "tools/main.py", "data/shop.db", "data"], {"tools", "tools/main.py"}),
        (["sh", "-c", "cd . && python 'tools/main.py'"], {"tools", "tools/main.py"}),
        (["node", "--require=tools/main.py"], {"tools", "tools/main.py", "node_modules"}),
        (["unknown", "tools/main.py", "app.log"], {"tools", "tools/main.py"}),
        (["python", "-m", "tools.other"], {"tools"}),
        (["python", "link.py"], {"link.py", "tools", "tools/main.py"}),
        (["npx", "package"], {"node_modules"}),
        (["make", "lint"], {"Makefile"}),
        ([".venv/bin/serve"], {".venv", ".venv/bin", ".venv/bin/serve"}),
        (["env", "PYTHONPATH=tools", "serve"], {"tools"}),
        (["git", "-C", "sub", "add", "b.py"], set()),
        (["sh", "x" * 5000, "https://127.0.0.1/a.js", "a\0b"], set()),
        ([], set()),
    ],
)
def test_code_is_found_and_data_is_not(root, words, expected):
    assert names(files_of(words, root).code, root) == expected


def test_the_search_paths_of_its_settings_are_code(root):
    assert files_of(["serve"], root, PYTHONPATH="tools").import_directories == [root / "tools"]


@pytest.mark.parametrize("line", ["python job", "python -m anything", "uv run a.py"])
def test_python_imports_from_the_directory_of_its_script(root, line):
    assert files_of(line, root).import_directories == [root]


def test_data_counts_as_named(root):
    found = files_of("cat 'token.txt' | head -1", root)
    assert (found.named, found.code) == ([root / "token.txt"], [])
