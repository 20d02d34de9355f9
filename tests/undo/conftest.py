import pytest

from tests.undo.undo_project import Project


@pytest.fixture
def plain(tmp_path, home):
    """A project that is not a git repository."""
    root = tmp_path.resolve() / "project"
    root.mkdir()
    project = Project(root, home / "checkpoints")
    project.sh("echo one > a; echo one > b")
    return project


@pytest.fixture
def repository(plain):
    plain.sh(
        r"""git init -q; mkdir -p src/deep empty logs ../outside
        printf '*.log\nbuild/\n' > .gitignore; echo '* text=auto ident' > .gitattributes
        printf 'one\r\n$Id: x $\r\n' > src/crlf; echo code > src/deep/code; echo old > logs/a.log
        echo theirs > ../outside/crlf; ln -s a link; chmod 640 b; chmod 2750 src/deep
        git add -A; git -c user.name=a -c user.email=a@example.com commit -qm files"""
    )
    return plain
