import asyncio
import importlib.util
import os
import py_compile
import signal
import sys
import threading
from pathlib import Path
from textwrap import dedent

import pytest

from agent_cli.tooling import plugins
from agent_cli.tooling.plugins import Namespace
from tests.support.replies import calls, text
from tests.support.running import run_tool

HEAD = "from agent_cli import tool\n"


def names(outcome):
    return {row["name"] for row in outcome.json}


def test_a_broken_plugin_costs_only_itself(agent):
    for name, source in {
        "syntax": "def (",
        "needy": "import not_installed_anywhere",
        "leaver": "import sys\nsys.exit(1)",
        "positional": HEAD + "@tool\ndef f(a, /): pass",
    }.items():
        (agent.home / "tools" / f"{name}.py").write_text(source)
    outcome = agent("tools", "list", "--json")
    assert "double" in names(outcome)
    for expected in ("syntax.py", "needs not_installed_anywhere", "SystemExit: 1 (line 2)", "'a'"):
        assert expected in outcome.err


def test_each_directory_has_its_own_helpers(agent):
    for word in ("one", "two"):
        (folder := agent.cwd / word).mkdir()
        (folder / "_workdir.py").write_text(f"WORD = {word!r}")
        source = f"{HEAD}from _workdir import WORD\n@tool\ndef {word}(): return WORD"
        (folder / "json.PY").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    for word in ("one", "two"):
        assert agent("tools", "run", "--tools", "one", "--tools", "two", word).json == word


def test_the_working_directory_is_not_loaded(agent):
    (agent.cwd / "tools").mkdir()
    (agent.cwd / "tools" / "extra.py").write_text(HEAD + "@tool\ndef extra(): pass")
    assert "extra" not in names(agent("tools", "list", "--json"))


def test_an_installed_package_offers_tools(agent):
    (info := agent.cwd / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[agent_cli.tools]\nacme = acme_tools\nbad = missing\n")
    (agent.cwd / "acme_tools.py").write_text(HEAD + "@tool\ndef acme(): return 1")
    agent.env["PYTHONPATH"] = os.fspath(agent.cwd)
    outcome = agent("tools", "run", "acme")
    assert (outcome.json, "needs missing" in outcome.err) == (1, True)


def test_a_plugin_can_use_all_of_the_openai_sdk(agent, endpoint):
    (agent.home / "tools" / "sdk.py").write_text(
        f"""{HEAD}
@tool
def nested():
    import openai
    from openai.types import Model
    client = openai.OpenAI(base_url={endpoint.url!r}, api_key="x")
    chunks = client.chat.completions.create(
        model="m", messages=[{{"role": "user", "content": "Hi"}}], stream=True
    )
    said = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return [said, Model.__name__, openai.types.responses.Response.__name__]
"""
    )
    endpoint.play(calls(("nested", {})), text("Inner."), text("Done."))
    agent("ask", "go")
    assert endpoint.results == [["Inner.", "Model", "Response"]]


def test_sources_that_clash_get_a_prefix_and_one_that_fails_costs_only_itself(agent):
    agent.configure('[commands]\ndouble = "echo {x}"\nbroken = "no-such-program"')
    outcome = agent("tools", "list", "--json")
    assert {"double", "double_double"} <= names(outcome)
    assert (outcome.code, "no-such-program" in outcome.err) == (0, True)
    assert agent("tools", "list", "--sqlite", "missing.db").code == 2


def load(directory, files):
    """The tools of a directory with these files."""
    for name, source in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(HEAD + dedent(source))
    return plugins.load_plugins([directory], Namespace(), pytest.fail)


def result(tools, name, **options):
    return asyncio.run(run_tool(tools, name, {}, **options)).value


@pytest.mark.parametrize(
    "statement",
    [
        "import _helper as found",
        "import shared.part; found = shared.part",
        "from shared import part as found",
        "import importlib; found = importlib.import_module('_helper')",
        "import _csv as found",
    ],
)
def test_an_import_inside_a_tool_finds_its_own_helper(tmp_path, statement):
    tools = []
    for word in ("one", "two"):
        files = dict.fromkeys(["_helper.py", "_csv.py", "shared/part.py"], f"WORD = {word!r}")
        files["same.py"] = f"@tool\ndef {word}():\n {statement}\n return found.WORD"
        tools += load(tmp_path / f"{word}.d", files)
    assert [result(tools, word) for word in ("one", "two")] == ["one", "two"]
    assert not importlib.util.find_spec("_helper")


def test_a_plugin_hides_no_module_and_no_other_tool(tmp_path):
    files = {
        "colorsys.py": "import colorsys\nconvert = tool(name='convert')(colorsys.rgb_to_hsv)",
        "a.py": "import b\nfrom b import own\nwrapped = tool(b.plain)",
        "b.py": "def plain(): pass\n@tool\ndef own(): pass",
    }
    sources = {tool.name: Path(tool.source).name for tool in load(tmp_path, files)}
    assert sources == {"convert": "colorsys.py", "plain": "a.py", "own": "b.py"}


@pytest.mark.parametrize(
    "preamble", ["", "import os, sys; sys.path.insert(0, os.path.dirname(__file__))\n"]
)
def test_bytecode_is_never_run(tmp_path, monkeypatch, preamble):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (helper := tmp_path / "_helper.py").write_text("WORD = 'bytecode'")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(helper, invalidation_mode=unchecked)
    py_compile.compile(helper, tmp_path / "_sourceless.pyc")
    source = f"""{preamble}import _helper
@tool
def word(): return _helper.WORD
@tool
def other(): import _sourceless"""
    for word in ("source", "edited"):
        tools = load(tmp_path, {"_helper.py": f"WORD = {word!r}", "plugin.py": source})
        assert result(tools, "word") == word
    assert "No module named '_sourceless'" in result(tools, "other")["error"]


def test_a_worker_process_can_import_a_helper(tmp_path):
    source = """
        import multiprocessing, _work
        @tool
        def far():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(_work.square, [7])"""
    tools = load(tmp_path, {"_work.py": "def square(n): return n * n", "far.py": source})
    assert result(tools, "far") == 49


def test_a_forked_child_ends_on_a_signal_that_the_run_never_sees(agent, endpoint):
    source = """
        import multiprocessing, time
        @tool
        def fork():
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
            worker.start()
            worker.terminate()
            worker.join()
            return worker.exitcode"""
    load(agent.home / "tools", {"fork.py": source})
    endpoint.play(calls(("fork", {})), text("Done."))
    assert (agent("ask", "go").code, endpoint.results) == (0, [-signal.SIGTERM])


def test_an_async_plugin_that_blocks_meets_its_time_limit(tmp_path):
    source = """
        import threading
        free = threading.Event()
        @tool
        async def block(): free.wait(); return len(late)
        late = []
        @tool
        async def queued(): late.append(1)
        @tool
        def release(): free.set()"""
    tools = load(tmp_path, {"block.py": source})
    for name in ("block", "queued"):
        assert "time limit" in result(tools, name, timeout=0.5)["error"]
    assert result(tools, "release") is None
    assert result(tools, "block") == 0


def test_async_plugins_share_a_loop_and_know_their_call(tmp_path):
    source = """
        import asyncio, sys
        from agent_cli.tooling.context import current_call
        loops = set()
        @tool
        async def ask():
            loops.add(asyncio.get_running_loop())
            return [len(loops), await current_call().ask_user("Which?")]
        @tool
        async def leave(): sys.exit(3)"""

    async def answer(question):
        return [question, threading.current_thread() is threading.main_thread()]

    tools = load(tmp_path, {"ask.py": source})
    for _ in range(2):
        assert result(tools, "ask", ask_user=answer) == [1, ["Which?", True]]
        assert result(tools, "leave") == {"error": "The tool called sys.exit(3)."}


def test_a_cancelled_async_plugin_cleans_up_before_the_call_ends(tmp_path):
    source = """
        import asyncio
        from agent_cli.tooling.context import current_call
        @tool
        async def wait():
            try:
                current_call().show_output("started")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                current_call().show_output("cleaned up")"""
    tools, steps = load(tmp_path, {"wait.py": source}), []

    async def interrupt():
        task = asyncio.create_task(run_tool(tools, "wait", {}, show_output=steps.append))
        while not steps and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return steps.copy()

    assert asyncio.run(interrupt()) == ["started", "cleaned up"]
