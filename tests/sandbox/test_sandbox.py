import importlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from agent_cli.errors import ToolError, UsageError
from agent_cli.permissions.paths import Globs
from agent_cli.sandbox.sandbox import Sandbox
from agent_cli.sandbox.variables import withheld
from agent_cli.system.environment import Environment

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
GIT = "git -c user.name=Test -c user.email=test@example.invalid"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    root = tmp_path / "me/project"
    write(root, {"a.txt": "heron\n"})
    (tmp_path / "me/bin").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("PATH", f"{tmp_path}/me/bin:{os.environ['PATH']}")
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(root)
    return root


def outside(script):
    subprocess.run(script, shell=True, check=True, capture_output=True)


def sandbox_here(**options):
    return Sandbox(Environment.of_process(), Path.cwd(), **options)


@contextmanager
def started(sandbox, command, **options):
    """A command that has begun to run. A `read _` in it waits for `finish`."""
    with sandbox.confine(["/bin/sh", "-c", f"echo; {command}"], **options) as argv:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(argv, bufsize=0, **pipes) as process:
            assert process.stdout.readline() == b"\n"
            yield process


def finish(process):
    return process.communicate(timeout=60)[0].decode()


def run(sandbox, command, **options):
    with started(sandbox, command, **options) as process:
        return finish(process)


def confined(*commands, writable=(), network=False, **options):
    """What each command printed, in one sandbox."""
    with sandbox_here(writable=writable, network=network) as sandbox:
        return [run(sandbox, command, **options) for command in commands]


def python(code):
    return shlex.join([sys.executable, "-c", f"from socket import *; {code}"])


def test_it_writes_to_the_project_the_added_directory_and_its_own_tmp(project, monkeypatch):
    write(project.parent, {"added/a": "", "scratch/a": ""})
    monkeypatch.setattr(tempfile, "tempdir", str(project.parent / "scratch"))
    outputs = confined(
        "touch b ../added/b && echo kept > $TMPDIR/t",
        "cat /tmp/t",
        "touch ../b",
        writable=[project.parent / "added"],
    )
    assert outputs[:2] == ["", "kept\n"] and "Read-only" in outputs[2]
    assert sorted(path.parent.name for path in project.parent.rglob("b")) == ["added", "project"]
    assert [path.name for path in project.parent.glob("scratch/*")] == ["a"]


def test_git_and_the_projects_config_are_read_only(project):
    outside("git init -q && git init -q deep/nested && mkdir .agent && touch .mcp.json")
    paths = [".git/hooks/x", ".git/config", "deep/nested/.git/config", ".agent/x", ".agents/x"]
    paths += [".claude/settings.json", ".mcp.json"]
    assert all("Read-only" in output for output in confined(*(f"touch {p}" for p in paths)))
    assert all("busy" in output for output in confined("mv .git moved", "mv deep moved"))


def test_missing_config_cannot_be_created_and_no_placeholder_stays(project):
    (project / ".agents").mkdir()
    confined("git init; mkdir -p .agent/tools; echo {} > .mcp.json")
    assert sorted(path.name for path in project.iterdir()) == [".agents", "a.txt"]


def test_a_subdirectory_gets_no_placeholder_that_would_make_it_a_project(project, monkeypatch):
    (project / "sub").mkdir()
    monkeypatch.chdir(project / "sub")
    with Sandbox(Environment.of_process(), project) as sandbox:
        assert run(sandbox, "ls -A") == ""


def test_guards_hold_when_another_sandbox_closes(project):
    with sandbox_here() as second, ExitStack() as first:
        earlier = first.enter_context(started(first.enter_context(sandbox_here()), "read _"))
        with started(second, "read _; mkdir -p .agent/tools") as later:
            finish(earlier)
            first.close()
            assert "Read-only" in finish(later)
    assert [path.name for path in project.iterdir()] == ["a.txt"]


def test_directories_on_the_search_paths_are_read_only(project, monkeypatch):
    write(project, {".venv/bin/activate": "", "lib/a.py": ""})
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:node_modules/.bin:.:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", "lib")
    *refused, allowed = confined(
        "touch .venv/bin/git",
        "mkdir -p node_modules/.bin; touch node_modules/.bin/git",
        "touch lib/sitecustomize.py",
        "touch .venv/other b",
    )
    assert all("Read-only" in output for output in refused) and allowed == ""
    assert not (project / "node_modules").exists()


@pytest.mark.parametrize("variable", ["PYTHONPATH", "LD_LIBRARY_PATH"])
def test_a_project_that_is_itself_on_a_library_path_is_refused(variable, monkeypatch):
    monkeypatch.setenv(variable, "/nowhere:")
    with pytest.raises(UsageError, match=variable), sandbox_here():
        pass


def test_our_own_installation_is_read_only_inside_the_project(project, monkeypatch):
    write(project, {"env/lib/site-packages/a.py": ""})
    monkeypatch.setattr(sys, "prefix", str(project / "env"))
    assert "Read-only" in confined("touch env/lib/site-packages/a.pth")[0]


def test_a_module_that_a_command_writes_is_not_imported(project, monkeypatch):
    write(project, {"there_before.py": "VALUE = 1"})
    monkeypatch.syspath_prepend(project)
    confined("touch written_inside.py")
    importlib.invalidate_caches()
    assert importlib.import_module("there_before").VALUE == 1
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("written_inside")


def test_protected_paths_cannot_be_changed_or_created(project):
    write(project, {"mine/tool.py": ""})
    (project / "link").symlink_to("mine")
    (project / "links").mkdir()
    (project / "links/tool.py").symlink_to("../mine/tool.py")
    with sandbox_here() as sandbox:
        sandbox.protect([project / "mine/tool.py", project / "later/plugins"])
        for path in ("mine/tool.py", "mine/__pycache__/tool.pyc", "later/plugins/a.py"):
            assert "Read-only" in run(sandbox, f"touch {path}")
        sandbox.protect([project / "links/tool.py"])
        assert "Read-only" in run(sandbox, "rm links/tool.py")
        sandbox.protect([project / "link/tool.py"])
        with pytest.raises(ToolError, match="could replace the link"):
            run(sandbox, "true")


def test_what_gits_config_names_is_read_only(project):
    write(project, {"scripts/clean.sh": "", "scripts/hook": ""})
    outside(
        "git init -q && git config core.hooksPath hooks && git config include.path ../shared.cfg"
        " && git config filter.a.clean 'sh scripts/clean.sh %f'"
        " && mkdir -p .git/hooks && ln -s ../../scripts/hook .git/hooks/pre-push"
    )
    write(project, {"shared.cfg": ""})
    paths = ["hooks/pre-commit", "shared.cfg", "scripts/clean.sh", "scripts/hook"]
    assert all("Read-only" in output for output in confined(*(f"touch {p}" for p in paths)))


def test_git_and_pytest_work_in_a_worktree(project, tmp_path, monkeypatch):
    write(project, {"test_a.py": "def test_a(tmp_path): pass\n"})
    outside(f"git init -q && git add . && {GIT} commit -qm one && git worktree add {tmp_path}/tree")
    outside("git remote add origin https://me:PRIVATE@example.invalid/a.git")
    monkeypatch.chdir(tmp_path / "tree")
    diff, remotes, tests, commit = confined(
        "echo egret > a.txt && git status --short && git diff",
        "git remote -v",
        f"{sys.executable} -m pytest -q --basetemp /tmp/base",
        f"{GIT} commit -am two",
    )
    assert diff.startswith(" M a.txt\ndiff") and "+egret" in diff
    assert "https://example.invalid/a.git" in remotes
    assert "1 passed" in tests and "Read-only" in commit


def test_secrets_are_hidden(project, monkeypatch):
    hidden = [".env", "app/key.PEM", "secrets/a", "private/a", "app/b.log", "linked", "../.netrc"]
    hidden += ["../.ssh/key", "../.config/gh/hosts.yml", "../other/a/b/.env", "../own/config.toml"]
    hidden += ["../.cargo/credentials.toml", "../sdk/deep/down/.env", "../bin/.env", "../bin/diary"]
    seen = [".env.example", "lib/site-packages/cacert.pem", "../own/results/a", "../sdk/lib/a"]
    seen += ["../.cargo/registry/a", "../sdk/bin/a"]
    write(project, dict.fromkeys(hidden, "PRIVATE\n") | dict.fromkeys(seen, "seen\n"))
    (project / "app/.env").symlink_to("../linked")
    monkeypatch.setenv("AGENT_CLI_HOME", str(project.parent / "own"))
    monkeypatch.setenv("PATH", f"{project.parent}/sdk/bin:{os.environ['PATH']}")
    read = f"cat {' '.join(hidden + seen)}"
    first, _, last = confined(
        read,
        "mv private moved; mv app node_modules; echo lost > .env",
        f"{read}; grep -r PRIVATE .",
        unreadable=Globs(["private/**", "app/*.log", "~/bin/diary"], project, for_deny=True),
        saved_results=project.parent / "own/results",
    )
    assert "PRIVATE" not in first + last and first.count("seen\n") == len(seen)
    assert (project / ".env").read_text() == "PRIVATE\n"


def test_linked_settings_and_programs_at_home_work_without_their_tokens(project):
    home = project.parent
    config = "[user]\nname = Heron\n[github]\ntoken = PRIVATE\n"
    write(home, {"dotfiles/git": config, "apps/hello/bin/hello": "#!/bin/sh\necho hello\n"})
    (home / ".gitconfig").symlink_to("dotfiles/git")
    (home / "apps/hello/bin/hello").chmod(0o755)
    (home / "bin/hello").symlink_to("../apps/hello/bin/hello")
    assert confined("git config --global --list; hello") == ["user.name=Heron\nhello\n"]


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("save", ["mv new .env", "mv .env old && mv new .env && rm old"])
def test_a_secret_that_is_saved_during_a_command_is_hidden_again(project, save, network):
    write(project, {".env": "OLD"})
    wait = "for n in $(seq 200); do grep -q hides .env && break; sleep 0.05; done"
    with (
        sandbox_here(network=network) as sandbox,
        started(sandbox, f"read _; {wait}; cat .env") as process,
    ):
        write(project, {"new": "PRIVATE"})
        outside(save)
        assert finish(process) == "# The sandbox hides this file.\n"
    assert (project / ".env").read_text() == "PRIVATE"


def test_a_command_is_killed_when_a_protected_file_is_replaced(project):
    write(project, {".mcp.json": "{}", "new": "{}"})
    with (
        sandbox_here() as sandbox,
        pytest.raises(ToolError, match=r"\.mcp\.json was removed"),
        started(sandbox, "read _") as process,
    ):
        (project / "new").replace(project / ".mcp.json")
        process.wait(30)


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_closed_unless_asked_for_and_socket_files_always(project, network):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(str(project / "s"), family=socket.AF_UNIX),
    ):
        by_port, by_file = confined(
            python(f"create_connection({server.getsockname()})"),
            python("socket(AF_UNIX).connect('s')"),
            network=network,
        )
    assert (by_port == "") == network and "Error" in by_file


def test_only_commands_of_the_same_sandbox_reach_each_others_ports():
    serve = "s = create_server(('127.0.0.1', 0)); print(s.getsockname(), flush=True); input()"
    with sandbox_here() as sandbox, started(sandbox, python(serve)) as server:
        connect = python(f"create_connection({server.stdout.readline().decode()})")
        assert run(sandbox, connect) == ""
        assert "Connection refused" in confined(connect)[0]


def test_it_has_no_privileges_and_sees_no_other_process(monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", "/nowhere")
    status, pid, nested = confined(
        "grep ^Cap /proc/self/status", "echo $$ $SSH_AUTH_SOCK", "unshare --user true"
    )
    assert set(status.split()[1::2]) == {"0" * 16} and pid == "2\n"
    assert "unshare failed" in nested


def test_package_managers_get_a_cache_apart_from_the_users(project):
    write(project.parent, {".cargo/registry/cache/a.crate": "crate\n"})
    caches = "$npm_config_cache $PIP_CACHE_DIR $UV_CACHE_DIR $CARGO_HOME/registry/src"
    written, reused, poisoned = confined(
        f"for cache in {caches}; do mkdir -p $cache && touch $cache/new && echo ok; done",
        "cat $CARGO_HOME/registry/cache/a.crate",
        "touch $CARGO_HOME/registry/cache/new",
    )
    assert written == "ok\n" * 4 and reused == "crate\n" and "Read-only" in poisoned
    assert not list(project.parent.rglob("new"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("touch .git/a", "write only"),
        (python("create_connection(('127.0.0.1', 9))"), "no network"),
        ("cat .env", "hides"),
        ("cat ~/notes.txt", "hides"),
        ("cat ~/missing.txt", None),
        ("ls $PWD/a.txt ~ /tmp /dev/null; false", None),
    ],
)
def test_it_says_when_it_caused_a_failure(project, command, cause):
    write(project, {".env": "", "../notes.txt": ""})
    with sandbox_here() as sandbox:
        explanation = sandbox.explain_failure(run(sandbox, command))
    assert cause in explanation if cause else explanation is None


def test_a_sandbox_that_is_not_open_runs_nothing():
    with pytest.raises(ToolError, match="not open"):
        run(sandbox_here(), "true")


@pytest.mark.parametrize("root", ["/", "~", "~/.."])
def test_a_root_that_holds_the_home_directory_is_refused(root):
    with (
        pytest.raises(UsageError, match="start-up files"),
        Sandbox(Environment.of_process(), Path(root).expanduser()),
    ):
        pass


@pytest.mark.parametrize("network", [False, True])
def test_a_sandbox_that_cannot_start_says_why(project, monkeypatch, network):
    write(project.parent, {"bin/bwrap": "#!/bin/sh\necho 'no uid map' >&2; exit 1\n"})
    (project.parent / "bin/bwrap").chmod(0o755)
    with pytest.raises(UsageError, match=r"no uid map.*Ubuntu 24.04.*sysctl"):
        confined(network=network)
    monkeypatch.setenv("PATH", str(shutil.copytree(project.parent / "bin", project / "bin")))
    with pytest.raises(UsageError, match="not on the PATH"):
        confined(network=network)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UsageError, match="macOS"):
        confined(network=network)


def test_a_hidden_file_that_git_tracks_does_not_seem_changed(project):
    write(project, {"a.pem": "PRIVATE\n", "private/a": "PRIVATE\n"})
    outside(f"git init -q && git add . && {GIT} commit -qm one")
    index = (project / ".git/index").read_bytes()
    denied = Globs(["private/"], project, for_deny=True)
    (output,) = confined("echo egret > a.txt; git status -s; git diff", unreadable=denied)
    assert output.startswith(" M a.txt\ndiff") and "PRIVATE" not in output
    assert (project / ".git/index").read_bytes() == index


def test_broken_links_with_secret_names_do_no_harm(project):
    for name, target in ((".bash_history", "/dev/null"), (".env", "gone"), ("a.key", "a.key")):
        (project / name).symlink_to(target)
    assert confined("echo a > /dev/null; cat /dev/null a.txt") == ["heron\n"]


PRIVATE_KEY = "-----BEGIN PRIVATE" + f" KEY-----\n{'PRIVATE' * 10}\n"


@pytest.mark.parametrize(
    ("name", "value", "is_withheld"),
    [
        ("GITHUB_TOKEN", "a", True),
        ("AWS_SECRET_ACCESS_KEY", "a", True),
        ("stripe_key", "a", True),
        ("PGPASSWORD", "a", True),
        ("MYSQL_PWD", "a", True),
        ("DB_PASS", "a", True),
        ("npm_config__authToken", "a", True),
        ("DATABASE_URL", "postgresql://app:pw@db.example.com/shop", True),
        ("REDIS_URL", "redis://:p/w@cache", True),
        ("JDBC_URL", "jdbc:mysql://db/shop?user=a&password=b", True),
        ("REMOTE", "https://0123456789abcdef01234567@example.com/a.git", True),
        ("DEPLOY", PRIVATE_KEY, True),
        ("DATABASE_URL", "postgresql://app@db.example.com:5432/shop", False),
        ("OLDPWD", "/srv", False),
        ("GIT_AUTHOR_NAME", "Heron", False),
        ("GIT_CONFIG_KEY_0", "user.name", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("KEYBOARD_LAYOUT", "us", False),
        ("PYTHONPATH", "/a:/b/node@20", False),
    ],
)
def test_which_variables_are_secret(name, value, is_withheld):
    assert withheld({name: value}, []) == [name] * is_withheld
    assert withheld({name: value}, [f"{name[:3]}*"]) == []


def test_secret_variables_are_in_no_process_unless_they_are_passed(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "PRIVATE")
    monkeypatch.setenv("TEST_TOKEN", "passed")
    with sandbox_here(passed_variables=["TEST_TOKEN"]) as sandbox:
        output = run(sandbox, "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
        assert "sandbox_env" in sandbox.explain_failure("KeyError: 'MY_TOKEN'")
    assert "TEST_TOKEN=passed" in output and "PRIVATE" not in output


def test_keys_copies_and_hard_links_of_secrets_are_hidden(project):
    write(project, {"deploy": PRIVATE_KEY, ".env.bak": "PRIVATE", ".env": "PRIVATE", "later": "a"})
    (project / "notes").hardlink_to(project / ".env")
    with sandbox_here() as sandbox:
        first = run(sandbox, "cat a.txt deploy .env.bak notes later")
        write(project, {"later": PRIVATE_KEY})
        assert "heron" in first and "PRIVATE" not in first + run(sandbox, "cat later")


def test_only_the_programs_of_a_hidden_directory_on_the_path_are_shown(project, monkeypatch):
    write(project.parent, {".fly/bin/a": "seen", ".fly/lib/a": "seen", ".fly/state": "PRIVATE"})
    monkeypatch.setenv("PATH", f"{project.parent}/.fly/bin:{os.environ['PATH']}")
    (output,) = confined("cd ~/.fly; cat bin/a lib/a state")
    assert output.startswith("seenseen") and "PRIVATE" not in output


def test_nothing_is_written_through_a_hard_link_to_elsewhere(project):
    write(project, {"../profile": "old", ".agent/tools/a.py": "old", "mine": "old"})
    for name, target in (("out", "../profile"), ("plugin", ".agent/tools/a.py"), ("twin", "mine")):
        (project / name).hardlink_to(project / target)
    confined("for name in out plugin twin; do printf new > $name; done")
    assert [(project / name).read_text() for name in ("out", "plugin", "mine")] == [
        "old",
        "old",
        "new",
    ]


def test_rules_against_writing_hold(project):
    write(project, {"migrations/1.sql": "one", "deep/a.lock": "one"})
    rules = Globs(["migrations/**", "missing/**", "*.lock"], project, for_deny=True)
    with sandbox_here() as sandbox:
        for path in ("migrations/1.sql", "migrations/2.sql", "missing/a", "deep/a.lock"):
            assert "Read-only" in run(sandbox, f"echo two > {path}", unwritable=rules)
        assert run(sandbox, "cat deep/a.lock; touch deep/b", unwritable=rules) == "one"
        with pytest.raises(ToolError, match=r"forbids.*new/b\.lock \(renamed to b\.lock\.refused"):
            run(sandbox, "mkdir deep/new; touch deep/new/b.lock", unwritable=rules)
    assert [path.name for path in project.rglob("*.lock")] == ["a.lock"]
    assert not (project / "missing").exists()


def test_a_file_that_the_user_makes_while_a_job_runs_keeps_its_name(project):
    rules = Globs(["*.lock"], project, for_deny=True)
    with (
        sandbox_here() as sandbox,
        started(sandbox, "read _", unwritable=rules, background=True) as job,
    ):
        outside("touch mine.lock; git init -q cloned")
        finish(job)
    assert (project / "mine.lock").exists() and (project / "cloned/.git").exists()


@pytest.mark.parametrize(
    "arm",
    [
        "git config core.fsmonitor ./run",
        "touch .git/hooks/pre-commit",
        "mv .git ../store && echo gitdir: ../store > .git",
        "mv .git ../store && ln -s ../store .git",
    ],
)
def test_a_new_repository_that_would_run_code_is_disarmed(project, arm):
    with sandbox_here() as sandbox:
        assert run(sandbox, "git init -q -b main plain") == ""
        assert "Read-only" in run(sandbox, "touch plain/.git/hooks/pre-commit")
        with pytest.raises(ToolError, match=r"sub/\.git \(renamed"):
            run(sandbox, f"git init -q deep/sub && cd deep/sub && {arm}")
    assert not os.path.lexists(project / "deep/sub/.git")


def test_a_read_only_command_changes_nothing(project):
    write(project, {".env": "PRIVATE", "../added/a": ""})
    (output,) = confined(
        "cat a.txt .env; ls -A; touch /tmp/a && echo tmp; touch a.txt b ../added/a",
        writable=[project.parent / "added"],
        read_only=True,
    )
    assert output.startswith("heron\n# The sandbox hides this file.\n.env\na.txt\ntmp\n")
    assert output.count("Read-only") == 3


def test_one_command_can_get_the_network_and_stays_confined(project):
    with socket.create_server(("127.0.0.1", 0)) as server, sandbox_here() as sandbox:
        connect = python(f"create_connection({server.getsockname()})")
        assert run(sandbox, connect, network=True) == ""
        assert "Read-only" in run(sandbox, "touch ../outside", network=True)
        assert "Connection refused" in run(sandbox, connect)


def test_a_change_to_gits_config_counts_for_the_next_command(project):
    outside("git init -q")
    with sandbox_here() as sandbox:
        assert run(sandbox, "mkdir hooks") == ""
        outside("git config core.hooksPath hooks")
        assert "Read-only" in run(sandbox, "touch hooks/pre-commit")


def test_an_abandoned_tmp_is_removed_and_one_in_use_is_not(tmp_path, monkeypatch):
    write(tmp_path, {"t/agent-sandbox-old/lock": "", "t/agent-sandbox-old/tmp/a": ""})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "t"))
    with sandbox_here(), sandbox_here():
        names = [path.name for path in (tmp_path / "t").iterdir()]
    assert len(names) == 2 and "agent-sandbox-old" not in names
