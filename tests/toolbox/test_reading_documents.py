"""The file tools on Word documents, notebooks and text with base64 in it."""

import base64
import json
import random

from tests.toolbox.samples import drawn_pdf, pdf, picture_at, word_document

PICTURE = base64.b64encode(random.Random(0).randbytes(30_000)).decode()


def notebook(*source):
    plot = {"output_type": "display_data", "data": {"image/png": PICTURE, "text/plain": ["<Plot>"]}}
    cell = {"cell_type": "code", "outputs": [plot], "source": list(source)}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1, ensure_ascii=False) + "\n"


def test_a_word_document_is_read_whatever_its_name(call, work):
    (work / "a").write_bytes(word_document("Birds", table=[["heron", "2"], ["egret", ""]]))
    assert call("read_file", path="a")["text"].endswith("| egret |  |\n")
    assert call("search_files", pattern="egret")["skipped"] == "a (document)"
    assert "document" in call("write_file", path="a", content="Birds")["error"]


def test_a_page_of_a_pdf_is_shown_as_a_picture(call, work):
    (work / "a.pdf").write_bytes(drawn_pdf(picture_at(0, 0)))
    (work / "a.txt").write_text("heron")
    assert "page_as_image" in call("read_file", path="a.pdf")["note"]
    with call.directly() as tools:
        assert tools["read_file"]("a.pdf", page_as_image=1).name == "a.pdf, page 1"
    assert "Only a PDF" in call("read_file", path="a.txt", page_as_image=1)["note"]


def test_a_large_table_points_to_the_database(call, work):
    for name, rows in {"small.csv": 600, "large.csv": 5000}.items():
        (work / name).write_text("a,b\n" * rows)
        assert ("--data" in call("read_file", path=name)["note"]) == (rows == 5000)


def test_a_search_says_how_to_search_the_documents_it_skips(call, work):
    (work / "a.pdf").write_bytes(pdf("heron"))
    (work / "b.docx").write_bytes(word_document("heron"))
    found = call("search_files", pattern="heron")
    assert found["skipped"] == "a.pdf (document), b.docx (document)"
    assert "--docs DIR" in found["hint"]
    assert call("search_files", pattern="heron", path="b.docx")["matches"] == ["b.docx:1: heron"]


def test_a_notebook_is_read_and_searched_as_its_cells(call, work):
    (work / "a.ipynb").write_text(notebook("x = 1\n", "plot(x)"))
    assert call("read_file", path="a.ipynb")["text"] == (
        "[Cell 1 of 1: code]\nx = 1\nplot(x)\n[Output]\n<Plot>\n[image/png, left out]\n"
    )
    assert call("search_files", pattern=r"^plot|\w{50}")["matches"] == ["a.ipynb:3: plot(x)"]


def test_a_notebook_is_edited_as_it_is_read(call, work):
    (work / "a.ipynb").write_text(notebook('x = "é"\n', "plot(x)"))
    call("edit_file", path="a.ipynb", old_text='"é"\nplot', new_text='"è"\n\ndraw')
    assert (work / "a.ipynb").read_text() == notebook('x = "è"\n', "\n", "draw(x)")


def test_a_notebook_is_not_overwritten_with_its_text(call, work):
    (work / "a.ipynb").write_text(notebook("x = 1"))
    text = call("read_file", path="a.ipynb")["text"]
    assert "invalid notebook" in call("write_file", path="a.ipynb", content=text)["error"]


def test_a_broken_notebook_is_read_as_text_without_its_base64(call, work):
    (work / "a.ipynb").write_text("<<<<<<< HEAD\n" + notebook("x = 1"))
    call("read_file", path="a.ipynb")
    text = call.last.text
    assert text.startswith("<<<<<<<") and "x = 1" in text and len(text) < 500


def test_base64_is_left_out_and_its_placeholder_is_never_written(call, work):
    (work / "a.md").write_text(f"![plot](data:image/png;base64,{PICTURE})\nThe end\n")
    assert PICTURE in call("read_file", path="a.md")["text"]
    text = call.last.text
    assert text.endswith("base64,[40,000 characters of base64, left out])\nThe end\n")
    assert "placeholder" in call("write_file", path="a.md", content=text)["error"]
    assert call("edit_file", path="a.md", old_text="end", new_text="start") == "Edited a.md."
    assert PICTURE in (work / "a.md").read_text()
