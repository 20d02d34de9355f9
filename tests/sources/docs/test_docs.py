import asyncio
import io
import json
import os
import signal
import sqlite3
import stat
import threading
import unicodedata
from contextlib import closing

import pytest
from PIL import Image

from agent_cli.errors import AgentError, ToolError
from agent_cli.sources.docs import library, open_source
from agent_cli.sources.docs.library import index_path
from agent_cli.system import locks
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import CallContext, Restrictions, calling
from agent_cli.tooling.source import SourceConfig
from tests.support.command import wait_until
from tests.support.replies import calls, text
from tests.toolbox.samples import LOCK, PNG, pdf, word_document

LONG_AGO = (1_600_000_000, 1_600_000_000)

_scan = io.BytesIO()
Image.effect_noise((300, 400), 60).save(_scan, "PDF")
SCAN = _scan.getvalue()


class Handbook:
    """A directory of documents, which is opened as a source for each search."""

    def __init__(self, cwd):
        self.root = cwd / "handbook"
        self.root.mkdir()
        self.environment = Environment(cwd, {})
        self.warnings = []

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            os.utime(path, LONG_AGO)

    async def search_async(self, query, may_read=lambda path: True, path="handbook", **context):
        config = SourceConfig("docs", "handbook", path, self.environment.cwd, self.environment)
        restrictions = Restrictions(may_read=may_read)
        async with open_source(config) as source:
            self.warnings = source.warnings
            call = CallContext(environment=self.environment, restrictions=restrictions, **context)
            with calling(call):
                return (await source.tools[0](query=query)).value

    def search(self, query, **options):
        return asyncio.run(self.search_async(query, **options))

    def files_found(self, query, **options):
        passages = self.search(query, **options)["passages"]
        return [passage["file"] for passage in passages]


@pytest.fixture
def handbook(tmp_path):
    return Handbook(tmp_path)


@pytest.fixture
def files_read(monkeypatch):
    """The name of each file that has been read for the index."""
    names = []
    read_document = library.read_document

    def record(data, name, **options):
        names.append(name)
        return read_document(data, name, **options)

    monkeypatch.setattr(library, "read_document", record)
    return names


def notes(count, lines=1):
    return {f"note{n:04}.txt": f"This is note {n}, on the office.\n" * lines for n in range(count)}


def test_each_format_gives_its_file_and_its_page_or_line(handbook):
    page = "<style>p {bicycle: 0}</style>\n\n<p>\nBicycles go in the <b>boat</b>house &amp; shed."
    handbook.write(
        {
            "travel.PDF": pdf("Nothing here.", "Ferry tickets are refunded."),
            "leave.docx": word_document("Leave", "Sabbaticals are approved by Bartholomew."),
            "site/bikes.html": page,
            "README": "Filler line.\n" * 499 + "The kettle is descaled on Fridays.\n",
        }
    )
    assert handbook.search("refund a ferry ticket") == {
        "passages": [
            {"file": "travel.PDF", "page": 2, "line": 5, "text": "Ferry tickets are refunded."}
        ]
    }
    assert handbook.search("bicycle")["passages"] == [
        {
            "file": "site/bikes.html",
            "line": 1,
            "text": "Bicycles go in the boathouse & shed.",
        }
    ]
    (leave,) = handbook.search("who approves a sabbatical")["passages"]
    assert (leave["file"], leave["line"], leave["lines"]) == ("leave.docx", 3, "1-3")
    (kettle,) = handbook.search("kettle")["passages"]
    assert kettle["line"] == 500


def test_passages_are_ranked_and_limited(handbook):
    handbook.write(notes(30))
    handbook.write({"apart.txt": "The code of the gate.", "together.txt": "Of the gate code, the."})
    found = handbook.files_found("office gate code")
    assert found[:2] == ["together.txt", "apart.txt"]
    assert len(found) == 8


def test_a_passage_is_found_by_its_heading_and_its_file_name(handbook):
    body = "It is paid monthly. " * 40
    handbook.write({"pensions.md": f"# Intro\n\nHello.\n\n## Overtime\n\n{body}\n\n{body}\n"})
    assert [each["line"] for each in handbook.search("overtime")["passages"]] == [5, 9]
    assert len(handbook.files_found("pension")) == 3


def test_a_comment_in_a_code_block_is_not_a_heading(handbook):
    content = "# Backups\nRun this:\n```sh\n# nightly\nrsync\n```"
    handbook.write({"a.md": content})
    assert handbook.search("rsync")["passages"][0]["text"] == content


def test_a_long_line_is_split_between_words(handbook):
    handbook.write({"long.txt": "\n" + "filler " * 5000 + "needle " + "filler " * 5000})
    (passage,) = handbook.search("needle")["passages"]
    assert passage["line"] == 2
    assert set(passage["text"].split()) == {"filler", "needle"}
    assert len(passage["text"]) <= 1200


@pytest.mark.parametrize(
    ("content", "query"),
    [
        ("Le café est fermé", "CAFE"),
        ("Le cafe est ferme", unicodedata.normalize("NFD", "fermé")),
        ("Die Straße nach Łódź", "strasse"),
        ("Die Straße nach Łódź", "lodz"),
        ("Η άδεια εγκρίνεται", "ΑΔΕΙΑ"),
        ("Отпуск утверждает директор", "отпуск"),
        ("员工的年假由经理批准", "谁批准年假"),
        ("我的猫很可爱", "猫"),
        ("会議室はパスワードが必要です", "パスワード"),
        ("휴가는 팀장이 승인합니다", "휴가"),
        ("พนักงานมีวันหยุดสิบวัน", "วันหยุด"),
        ("छुट्टी की मंज़ूरी", "छुट्टी"),
        ("The ﬁnal oﬀer", "final"),
        ("Send an e-mail", "email"),
        ("Ask IT", "what does IT say"),
    ],
)
def test_words_are_found_in_any_script(handbook, content, query):
    handbook.write({"a.txt": content, "b.txt": "Other text, 其他文字, ข้อความ, छोटा टीका"})
    assert handbook.files_found(query) == ["a.txt"]


LANGUAGES = {
    "de.txt": "Die Verträge mit unseren Lieferanten werden jedes Jahr von der Abteilung geprüft.",
    "en.txt": "The history of the cold war is taught in the second year, with many old examples.",
    "es.txt": "La información sobre las vacaciones de los empleados está en la oficina central.",
    "ru.txt": "Расходы на коман-\nдировки возмещает бухгалтерия после возвращения сотрудника.",
    "tr.txt": "Çalışanların izinleri müdür tarafından onaylanır ve her yıl yeniden hesaplanır.",
}


@pytest.mark.parametrize(
    ("query", "file"),
    [
        ("der Vertrag", "de.txt"),
        ("what is the war", "en.txt"),  # "war" is a stop word in German.
        ("informacion", "es.txt"),
        ("empleado", "es.txt"),
        ("командировкам", "ru.txt"),
        ("сотрудники", "ru.txt"),
        ("İZİNLER", "tr.txt"),
    ],
)
def test_each_file_is_searched_by_the_stems_of_its_own_language(handbook, query, file):
    handbook.write(LANGUAGES)
    assert handbook.files_found(query) == [file]


@pytest.mark.parametrize(
    ("name", "top", "row"),
    [
        ("a.csv", "Stock,,\n\npart,shelf,count\n", "{},3,4\n"),
        ("a.md", "# Stock\n\n| part | shelf | count |\n| --- | --- | --- |\n", "| {} | 3 | 4 |\n"),
    ],
)
def test_a_passage_from_the_middle_of_a_table_has_its_headings(handbook, name, top, row):
    handbook.write({name: top + row.format("washer") * 300 + row.format("sprocket")})
    (passage,) = handbook.search("sprocket")["passages"]
    assert "shelf" in passage["text"].splitlines()[0]
    assert passage["line"] == top.count("\n") + 301


def read_calls(agent, endpoint, *files, flags=(), **more):
    wanted = [("handbook_read", {"file": each, **more}) for each in files]
    endpoint.play(calls(*wanted), text("Ok."))
    return agent("ask", "--json", *flags, "go").json["tool_calls"]


def test_what_a_passage_cites_opens_from_anywhere_and_shows_no_path(handbook, agent, endpoint):
    handbook.write({"staff/a.html": "<h1>Leave</h1>\n\n\n\n<p>Ask <i>early</i>.<p>Sabbatical."})
    (passage,) = handbook.search("sabbatical")["passages"]
    agent.cwd = agent.cwd / "elsewhere"
    agent.cwd.mkdir()
    flags = ["--docs", str(handbook.root)]
    read_calls(agent, endpoint, passage["file"], "gone", flags=flags, start_line=passage["line"])
    assert endpoint.contents("tool")[0].startswith("Sabbatical.")
    assert str(handbook.root) not in str(endpoint.contents("tool"))


def test_opening_keeps_to_the_directory_the_rules_and_secrets(handbook, agent, endpoint):
    inside = ["board/a.md", "asked/a.md", "secrets/a.md", ".drafts/a.md", "prod.env"]
    handbook.write(dict.fromkeys([*inside, "../diary.md"], "PRIVATE") | {"open.md": "Open."})
    (handbook.root / "out.md").symlink_to("../diary.md")
    (handbook.root / "in.md").symlink_to("board/a.md")
    others = ["../diary.md", str(agent.cwd / "diary.md"), "out.md", "in.md", "board", "a\0"]
    flags = ["--docs", "handbook", "--deny", "read_file(board/)", "--ask", "read_file(asked/)"]
    made = read_calls(agent, endpoint, "open.md", *inside, *others, flags=flags)
    assert [call["status"] == "ok" for call in made] == [True] + [False] * 11
    assert "PRIVATE" not in str(endpoint.bodies)


def test_no_match_counts_the_files_that_were_not_searched(handbook):
    handbook.write(dict.fromkeys(["a.txt", "denied.txt", "prod.env", ".hidden"], "gate"))
    result = handbook.search("zebra", may_read=lambda path: path.name != "denied.txt")
    assert "in 1 file. Try other words. 3 more are hidden, secret or denied." in result["note"]


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-32", "\n"), ("cp1252", "\r")],
)
def test_encodings_and_line_endings_give_the_same_result(handbook, encoding, newline):
    handbook.write({"a.txt": f"Menu{newline}Crème brûlée{newline}".encode(encoding)})
    (passage,) = handbook.search("creme")["passages"]
    passage.pop("note", None)
    assert passage == {"file": "a.txt", "line": 2, "lines": "1-2", "text": "Menu\nCrème brûlée"}


def test_a_page_is_read_in_the_encoding_that_it_declares(handbook):
    handbook.write({"a.htm": '<meta charset="windows-1251"><td>Отпуск<td>28'.encode("cp1251")})
    assert handbook.search("отпуск")["passages"][0]["text"].startswith("Отпуск | 28")


@pytest.mark.parametrize(
    "query",
    ['"gate', "gate*) NEAR(", "NOT gate", "body: gate", "gate'; --", "gate\0\ud800", "^gate"],
)
def test_a_query_is_never_search_syntax(handbook, query):
    handbook.write({"a.txt": "The gate."})
    assert handbook.files_found(query) == ["a.txt"]


@pytest.mark.parametrize("query", ["", '*"', "\u0301", "the zebra", "zebra " * 100_000], ids=len)
def test_no_match_says_how_many_files_were_searched(handbook, query):
    handbook.write(notes(2))
    assert handbook.search(query) == {
        "passages": [],
        "note": "Nothing matches in 2 files. Try other words.",
    }


def test_unreadable_files_are_counted_and_named(handbook):
    causes = {
        "scan.pdf": (SCAN, "OCR"),
        "slides.rar": (b"Rar!\x1a\x07\0" + bytes(range(256)), "not"),
        "locked.pdf": (pdf("x", trailer=LOCK), "password"),
        "empty.pdf": (b"", "damaged"),
        "broken.docx": (b"PK\x03\x04", "damaged"),
        "photo.png": (PNG, "not text"),
        "key.txt": (f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}", "private key"),
    }
    handbook.write({name: content for name, (content, _) in causes.items()})
    for _ in range(2):
        result = handbook.search("office")
        assert result["note"].endswith("7 files could not be read in full.")
        for name, (_, cause) in causes.items():
            assert cause in result["unreadable"][name]
    (warning,) = handbook.warnings
    assert warning.startswith("docs.handbook could not read 7 files in full. broken.docx ")


def test_a_passage_names_an_encoding_that_was_guessed(handbook):
    handbook.write({"old.txt": "Müller pays £50".encode("cp1252"), "new.txt": "Müller pays £60"})
    notes = {each["file"]: each.get("note") for each in handbook.search("Müller")["passages"]}
    assert notes == {
        "old.txt": "old.txt was read as Windows-1252, since it is not UTF-8.",
        "new.txt": None,
    }


def test_an_empty_query_names_all_unreadable_files(handbook):
    handbook.write({f"photo{n}.png": PNG for n in range(30)} | {"scan.pdf": SCAN})
    result = handbook.search("office")
    assert len(result["unreadable"]) == 10
    assert "scan.pdf" in result["unreadable"]
    assert "31 files could not be read in full. An empty query" in result["note"]
    assert len(handbook.search("")["unreadable"]) == 31


def test_only_changed_files_are_read_again(handbook, files_read):
    handbook.write({"a.txt": "wifi Heron", "b.txt": "wifi Crane", "c.txt": "wifi Robin"})
    handbook.search("wifi")
    files_read.clear()
    # The size and the modification time stay the same, and the change time must not.
    changed_at = (handbook.root / "a.txt").stat().st_ctime_ns
    while (handbook.root / "a.txt").stat().st_ctime_ns == changed_at:
        handbook.write({"a.txt": "wifi Egret", "d.txt": "wifi Stork"})
    (handbook.root / "b.txt").unlink()
    texts = {passage["text"] for passage in handbook.search("wifi")["passages"]}
    assert texts == {"wifi Egret", "wifi Robin", "wifi Stork"}
    assert files_read == ["a.txt", "d.txt"]
    assert handbook.files_found("Heron Crane") == []


def test_a_file_that_was_just_written_is_read_again(handbook, files_read, monkeypatch):
    monkeypatch.setattr("agent_cli.sources.docs.directory.TIMESTAMP_RESOLUTION_SECONDS", 600)
    (handbook.root / "a.txt").write_text("wifi")
    handbook.search("wifi")
    handbook.search("wifi")
    assert files_read == ["a.txt", "a.txt"]


def test_rules_apply_to_files_that_were_indexed_under_other_rules(handbook, files_read):
    handbook.write({f"board/{n}.txt": "gate gate" for n in range(220)})
    handbook.write({"board/scan.pdf": SCAN, "open.txt": "The gate is by the road."})

    def outside_board(path):
        return not path.is_relative_to(handbook.root / "board")

    expected = handbook.search("gate", may_read=outside_board)
    assert files_read == ["open.txt"]
    assert "board" not in json.dumps(expected)
    assert "board/0.txt" in handbook.files_found("gate")
    assert handbook.search("gate", may_read=outside_board) == expected
    assert handbook.warnings == []


def test_secret_and_hidden_files_are_not_read(handbook, files_read):
    names = [".env", "prod.env", "Secrets/gate.md", "id_rsa", ".git/notes", "~$a.docx", "open.txt"]
    handbook.write(dict.fromkeys(names, "gate"))
    assert handbook.search("gate") == {
        "passages": [{"file": "open.txt", "line": 1, "text": "gate"}]
    }
    assert files_read == ["open.txt"]


def test_links_and_pipes_are_not_followed(handbook, tmp_path):
    (tmp_path / "outside.txt").write_text("gate")
    handbook.write({"a.txt": "gate", "b.txt": "gate", "secrets/key.txt": "gate"})
    handbook.search("gate")
    (handbook.root / "b.txt").unlink()
    links = {"b.txt": "../outside.txt", "up": "..", "loop": "loop", "key.txt": "secrets/key.txt"}
    for name, target in links.items():
        (handbook.root / name).symlink_to(target)
    os.mkfifo(handbook.root / "pipe.txt")
    assert handbook.files_found("gate") == ["a.txt"]
    assert list(handbook.search("gate")["unreadable"]) == ["b.txt", "up"]


def test_the_programs_own_directory_is_not_searched(handbook, monkeypatch):
    monkeypatch.setenv("AGENT_CLI_HOME", str(handbook.root / "home"))
    handbook.write({"home/config.toml": "gate", "a.txt": "gate"})
    assert handbook.files_found("gate") == ["a.txt"]


def test_a_file_name_need_not_be_utf_8(handbook):
    handbook.write({os.fsdecode(b"caf\xe9.txt"): "gate"})
    assert handbook.files_found("gate") == ["caf\ufffd.txt"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("", "is empty"),
        ("missing", "Check the path"),
        ("handbook/a.txt", "not a directory"),
        ("handbook/secrets", "holds secrets"),
    ],
)
def test_a_wrong_directory_is_refused(handbook, path, message):
    handbook.write({"a.txt": "", "secrets/b.txt": ""})
    with pytest.raises(AgentError, match=message):
        handbook.search("gate", path=path)


def test_the_index_is_private_and_outside_the_directory(handbook, home):
    handbook.write({"a.txt": "gate"})
    handbook.search("gate")
    index = index_path(handbook.root)
    assert index.is_relative_to(home)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (index, index.parent)] == [0o600, 0o700]
    assert list(handbook.root.iterdir()) == [handbook.root / "a.txt"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:60] + (99).to_bytes(4) + data[64:],
    ],
    ids=["overwritten", "cut short", "another version"],
)
def test_a_damaged_index_is_built_again(handbook, damage):
    handbook.write(notes(50) | {"a.txt": "gate"})
    handbook.search("gate")
    index = index_path(handbook.root)
    index.write_bytes(damage(index.read_bytes()))
    assert handbook.files_found("gate") == ["a.txt"]


def test_an_index_that_cannot_be_written_is_a_clear_error(handbook):
    index_path(handbook.root).parent.write_text("A file is in the way.")
    with pytest.raises(ToolError, match="Cannot keep the index"):
        handbook.search("gate")


def test_progress_is_shown_and_a_cancelled_search_keeps_its_work(handbook, files_read, monkeypatch):
    handbook.write(notes(10))
    shown = []

    async def cancel_at_the_fifth_file():
        loop = asyncio.get_running_loop()
        cancelled = threading.Event()

        def cancel():
            task.cancel()
            loop.call_later(0.05, cancelled.set)

        def show(label, done, total, unit):
            if done == 4:
                loop.call_soon_threadsafe(cancel)
                cancelled.wait(30)

        task = asyncio.create_task(handbook.search_async("note", show_progress=show))
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(cancel_at_the_fifth_file())
    assert len(files_read) == 5
    handbook.search("note", show_progress=lambda *progress: shown.append(progress))
    assert files_read == list(notes(10))
    assert shown[-1] == ("Indexing", 5, 5, "files")


def test_searches_at_the_same_time_read_each_file_once(handbook, files_read):
    handbook.write(notes(100))

    async def search_together():
        return await asyncio.gather(*(handbook.search_async("99") for _ in range(4)))

    for result in asyncio.run(search_together()):
        assert [each["file"] for each in result["passages"]] == ["note0099.txt"]
    assert files_read == list(notes(100))


def test_a_search_gives_up_on_a_stalled_process(handbook, monkeypatch):
    monkeypatch.setattr(library, "MAX_STALLED_SECONDS", 0.05)
    handbook.search("gate")
    with index_path(handbook.root).with_suffix(".lock").open() as held:
        locks.lock(held)
        with pytest.raises(ToolError, match="Another process holds the index"):
            handbook.search("gate")


def test_a_deny_rule_holds_and_indexing_outlasts_the_tool_timeout(handbook, agent, endpoint):
    handbook.write(notes(300) | {"board/a.md": "gate PRIVATE", "b.md": "gate", "c.pdf": SCAN})
    agent.configure('tool_timeout = 0.001\n[docs]\nhandbook = "' + str(handbook.root) + '"')
    endpoint.play(calls(("handbook_search", {"query": "gate"})), text("Done."))
    outcome = agent("ask", "--json", "--deny", "read_file(handbook/board/**)", "go")
    (call,) = outcome.json["tool_calls"]
    assert [each["file"] for each in call["result"]["passages"]] == ["b.md"]


def test_a_process_that_is_killed_half_way_leaves_a_sound_index(handbook, agent, endpoint):
    handbook.write(notes(200, lines=300))
    agent.configure(f'[docs]\nhandbook = "{handbook.root}"')
    endpoint.play(calls(("handbook_search", {"query": "note"})), text("Done."))
    index = index_path(handbook.root)
    process = agent.start("ask", "go")
    wait_until(lambda: index.exists() and index.stat().st_size > 100_000)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert set(handbook.files_found("199")) == {"note0199.txt"}
    assert set(handbook.files_found("0")) == {"note0000.txt"}
    with closing(sqlite3.connect(index)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_two_processes_share_one_index(handbook, agent, endpoint):
    handbook.write(notes(200, lines=300) | {"gate.txt": "The gate."})
    agent.configure(f'[docs]\nhandbook = "{handbook.root}"')
    endpoint.play(calls(("handbook_search", {"query": "gate"})), text("Done."))
    process = agent.start("ask", "--json", "go")
    wait_until(index_path(handbook.root).exists)
    assert handbook.files_found("gate") == ["gate.txt"]
    (call,) = json.loads(process.communicate(timeout=60)[0])["tool_calls"]
    assert [each["file"] for each in call["result"]["passages"]] == ["gate.txt"]


def test_a_chat_warns_of_unreadable_files(handbook, agent, endpoint):
    handbook.write({"scan.pdf": SCAN})
    agent.configure(f'[docs]\nhandbook = "{handbook.root}"')
    endpoint.play(calls(("handbook_search", {"query": "gate"})), text("First."), text("Second."))
    terminal = agent.chat()
    terminal.send("go", until="First.")
    terminal.send("again", until="Second.")
    terminal.wait("docs.handbook could not read 1 file")
