"""The manual and the example config agree with the product.

Examples are found by what they contain, so a page can be moved or renamed.
"""

import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import fields
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest

from agent_cli import events
from agent_cli.config import file
from agent_cli.config.resolve import Overrides, resolve
from agent_cli.config.settings import OWNER_OF_KEY
from agent_cli.config.validation import parse_settings
from agent_cli.events import Event, Result
from agent_cli.frontends.chat.commands import COMMANDS
from agent_cli.frontends.evals.checks import Checks
from agent_cli.sources.commands import CommandOptions
from agent_cli.sources.databases import database, servers
from agent_cli.sources.docs import DocsOptions
from agent_cli.sources.mcp.settings import ServerOptions
from agent_cli.sources.openapi.options import ApiOptions
from scripts import cli_reference
from tests.support.manual import ROOT, Page, all_pages, flags_by_command
from tests.support.replies import calls, text

PAGES = all_pages()
MAX_WORDS_IN_GUIDES = 10_000
# The manual names these without the program that takes them.
FLAGS_OF_OTHER_PROGRAMS = {
    "llama.cpp": ["--jinja"],
    "vLLM": ["--enable-auto-tool-choice", "--tool-call-parser"],
    "uv and npm": ["--directory", "--from", "--prefix"],
    "any program": ["--option"],
}

each_page = pytest.mark.parametrize("page", PAGES, ids=str)


def example(language, *phrases):
    """The manual's first code block that has all the phrases."""
    for page in PAGES:
        for block in page.code_blocks(language):
            if all(phrase in block for phrase in phrases):
                return block
    pytest.fail(f"No {language} block in the manual has {phrases}.")


@pytest.fixture(scope="module")
def commands():
    return flags_by_command()


def test_the_guides_stay_short():
    guides = [page for page in PAGES if page.path.parent.name == "guides"]
    assert 0 < sum(len(page.text.split()) for page in guides) < MAX_WORDS_IN_GUIDES


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in Page(ROOT / "README.md").links()}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


def test_the_page_of_commands_and_flags_is_current(commands):
    written = cli_reference.PAGE.read_text()
    assert written == cli_reference.render(), "Run python -m scripts.cli_reference."
    flags = set().union(*commands.values()) - {"-h"}
    assert flags - set(re.findall(r"-[\w-]+", written)) == set()


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("agent_cli/**/*.py"), *ROOT.glob("agent_cli/**/*.toml")]
    text = "".join(path.read_text() for path in [*sources, ROOT / "config.example.toml"])
    named = re.findall(r"\bdocs/[\w/-]+\.md", text)
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_example_config_loads(home):
    shutil.copy(ROOT / "config.example.toml", home / "config.toml")
    config = file.load()
    resolved = {name: resolve(config, Overrides(name)) for name in config.profiles}
    assert resolved["office"].llm.facts.context_window == 128_000


@each_page
def test_config_in_the_manual_loads(home, page):
    config = home / "config.toml"
    for block in page.code_blocks("toml"):
        keys = tomllib.loads(block).keys()
        if keys & {"project", "case"}:
            continue  # A pyproject.toml, or a suite, which its own tests read.
        config.write_text(block)
        if keys & OWNER_OF_KEY.keys():
            table = file.read_toml(config)
            file.parse_sources(table, config)
            parse_settings(table, str(page))
        else:
            assert file.load() != file.Config()


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in page.links():
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.path.parent / unquote(url.path) if url.path else page.path
        if not target.exists() or (url.fragment and url.fragment not in Page(target).anchors()):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize(
    "names",
    [
        pytest.param([f"`{key}`" for key in OWNER_OF_KEY], id="config keys"),
        pytest.param([f"`{name}`" for name in file.Config().presets], id="providers"),
        pytest.param([f"`/{name}" for name in COMMANDS], id="slash commands"),
        pytest.param(
            [f"`{event.type}`" for event in get_args(Event) if event.__name__ in events.__all__],
            id="events",
        ),
        pytest.param([f'"{field.name}":' for field in fields(Result)], id="result fields"),
    ],
)
def test_one_page_lists_them_all(names):
    missing = {page: [name for name in names if name not in page.text] for page in PAGES}
    fullest = min(PAGES, key=lambda page: len(missing[page]))
    assert missing[fullest] == [], f"{fullest} comes closest"


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("commands", [field.name for field in fields(CommandOptions)]),
        (
            "databases",
            [field.name for field in fields(servers.ServerOptions) + fields(database.FileOptions)],
        ),
        ("documents", [field.name for field in fields(DocsOptions)]),
        ("mcp", [field.name for field in fields(ServerOptions)]),
        ("openapi", [field.name for field in fields(ApiOptions)]),
        ("evals", list(Checks.model_fields)),
    ],
)
def test_a_reference_page_has_a_row_for_each_key(name, keys):
    text = (ROOT / "docs" / "reference" / f"{name}.md").read_text()
    first_cells = " ".join(re.findall(r"^\|([^|]*)", text, re.MULTILINE))
    assert set(keys) - set(re.findall(r"`(\w+)", first_cells)) == set()


@each_page
def test_flags_in_the_manual_exist(commands, page):
    foreign = [flag for flags in FLAGS_OF_OTHER_PROGRAMS.values() for flag in flags]
    assert page.unknown_flags(commands, ignore=foreign) == []


@pytest.mark.parametrize(
    ("markdown", "unknown"),
    [
        ("`agent ask --js`", ["agent ask --js"]),
        ("`agent ask --revoke`", ["agent ask --revoke"]),
        ("`agent ask -q -Z`", ["agent ask -Z"]),
        ("`agent tools new x --json`", ["agent tools new --json"]),
        ("`agent tools list [--nope]`", ["agent tools list --nope"]),
        ("`agent --model m --each`", ["agent --each"]),
        ("`agent asc --model m`", ["agent --model"]),
        ("Run `agent ask\n--nope=1`.", ["agent ask --nope"]),
        ("```sh\nls | .venv/bin/agent ask 'a | b' \\\n  --nope\n```", ["agent ask --nope"]),
        ('```sh\ngit commit -m "$(agent ask --nope)"\n```', ["agent ask --nope"]),
        (
            "```console\n$ agent usage --by day|model --nope\nIt's free.\n```",
            ["agent usage --nope"],
        ),
        ("```sh\nagent ask  # or --nope\n```", ["--nope"]),
        ("| Flag |\n|---|\n| `--max-step N` |", ["--max-step"]),
        ("Add --nope.", ["--nope"]),
        ("`agent --version`, `agent tools list -h` and `--revoke`", []),
        ("`git diff --staged | agent ask 'Is --force safe?' | jq --raw-output`", []),
        ("`agent ask -- --nope`", []),
    ],
)
def test_the_check_of_flags_finds_only_the_wrong_ones(commands, tmp_path, markdown, unknown):
    path = tmp_path / "page.md"
    path.write_text(markdown)
    assert Page(path).unknown_flags(commands) == unknown


@pytest.mark.parametrize(
    ("name", "argument", "key"),
    [("disk_space", "path=/", "free_gb"), ("postage", "kilograms=2", "euros")],
)
def test_the_example_tools_run(agent, name, argument, key):
    (agent.home / "tools" / "example.py").write_text(example("python", f"def {name}("))
    assert key in agent("tools", "run", name, argument).json


def test_the_python_example_runs(agent, endpoint):
    endpoint.play(calls(("double", {"number": 21})), text("42."), text("84."))
    command = [sys.executable, "-c", example("python", "def double(", "asyncio.run(")]
    printed = subprocess.check_output(command, env=agent.env, cwd=agent.cwd, text=True)
    assert printed == "double 42\ndone 84.\n"
