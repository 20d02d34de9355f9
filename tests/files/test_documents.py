"""What the reader gives for each format: no value changes, and nothing is dropped in silence."""

import gzip
import io
import re
import socket
import threading
from pathlib import Path

import PIL.Image
import pytest

from agent_cli.files import documents
from agent_cli.files.documents import DocumentError, draw_pages, read_document
from tests.toolbox.samples import (
    LOCK,
    at,
    drawn_pdf,
    paragraph,
    pdf,
    picture_at,
    presentation,
    run,
    word_document,
    word_file,
    word_row,
    workbook,
    zipped,
)

RAISED = '<w:vertAlign w:val="superscript"/>'
LOWERED = '<w:vertAlign w:val="subscript"/>'
PICTURE = '<w:r><w:drawing><wp:docPr descr="A  map"/></w:drawing></w:r>'
ARROW = '<a:ln><a:tailEnd type="triangle"/></a:ln>'
OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500)


def text_of(data, name="file", **options):
    return read_document(data, name, **options).text.strip()


def field(kind, settings):
    data = f"<w:ffData><w:{kind}>{settings}</w:{kind}></w:ffData>"
    begin = f'<w:r><w:fldChar w:fldCharType="begin">{data}</w:fldChar></w:r>'
    return f'{begin}<w:r><w:fldChar w:fldCharType="end"/></w:r>'


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (["10", run("6", RAISED), " cells"], "10⁶ cells"),
        (["10", run("-", RAISED), run("12", RAISED)], "10⁻¹²"),
        (["x", run("n+1", RAISED), ", 1", run("st", RAISED)], "x^(n+1), 1st"),
        (["CO", run("2", LOWERED), " 101", run("2", LOWERED)], "CO2 101₂"),
        (["5 ", '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>', "g"], "5 μg"),
        (["5 ", run("m", '<w:rFonts w:ascii="Symbol"/>'), "g"], "5 μg"),
        (['<w:r><w:sym w:font="Webdings" w:char="F021"/></w:r>'], "[symbol]"),
        (["10", "<w:r><w:noBreakHyphen/></w:r>", "20"], "10-20"),
        (["QX_44", run("*7", "<w:b/>"), "1"], "QX_44*71"),
        ([run("30", "<w:strike/>"), " 14"], "~~30~~ 14"),
        (["Pay ", run("90", "<w:vanish/>")], "Pay [Hidden text: 90]"),
        (["Park ", PICTURE, " here"], "Park [Picture: A map] here"),
        ([field("checkBox", "<w:checked/>"), field("checkBox", "")], "☑☐"),
        (
            [field("ddList", '<w:result w:val="1"/><w:listEntry/><w:listEntry w:val="Oak"/>')],
            "Oak",
        ),
        (["Sales", run("(a)", RAISED)], "Sales^(a)"),
        ([f"<w:r><w:drawing>{ARROW}</w:drawing></w:r>"], "[Arrow]"),
        (["At ", "<m:oMath><m:r><m:t>w=3</m:t></m:r></m:oMath>"], "At $w=3$"),
        ([f"<w:r><w:ruby><w:rubyBase>{run('東京')}</w:rubyBase></w:ruby></w:r>"], "東京"),
    ],
)
def test_a_word_paragraph_says_what_it_shows(runs, text):
    assert text_of(word_file(paragraph(*runs))) == text


def test_a_style_can_raise_a_run():
    style = f'<w:style w:styleId="Up" w:type="character"><w:rPr>{RAISED}</w:rPr></w:style>'
    body = paragraph("10", run("6", '<w:rStyle w:val="Up"/>'))
    assert text_of(word_file(body, styles=style)) == "10⁶"


def test_word_keeps_margins_footnotes_and_comments():
    references = '<w:r><w:footnoteReference w:id="2"/><w:commentReference w:id="0"/></w:r>'
    data = word_file(
        paragraph("Refunded.", references),
        header=paragraph("QX-4471"),
        footer=paragraph("Draft"),
        footnotes=f'<w:footnote w:id="2">{paragraph("Not ferries.")}</w:footnote>',
        comments=f'<w:comment w:id="0" w:author="Ann">{paragraph("Why?")}</w:comment>',
    )
    assert text_of(data).split("\n\n") == [
        "[Page header: QX-4471]",
        "Refunded. [Comment by Ann: Why?][^1]",
        "[Page footer: Draft]",
        "[^1]: Not ferries.",
    ]


def test_clauses_keep_their_numbers():
    level = '<w:lvl w:ilvl="0"><w:start w:val="3"/><w:numFmt w:val="upperRoman"/>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{level}<w:lvlText w:val="%1."/></w:lvl>'
        '</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    )
    numbered = '<w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>'
    body = paragraph(numbered, "Rent") + paragraph(numbered, "Term")
    assert text_of(word_file(body, numbering=numbering)) == "III. Rent\nIV. Term"


def test_a_style_gives_a_clause_its_level():
    levels = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="1"/><w:numFmt w:val="decimal"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for level, label in enumerate(["%1.", "%1.%2", "%1.%2.%3"])
    )
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    )
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="{name}"><w:pPr><w:numPr>'
        f'<w:ilvl w:val="{level}"/><w:numId w:val="1"/></w:numPr></w:pPr></w:style>'
        for level, name in enumerate(["Top", "Sub", "Low"])
    )
    styles += '<w:style w:type="paragraph" w:styleId="Own"><w:basedOn w:val="Sub"/></w:style>'
    names = ["Top", "Sub", "Own", "Top", "Low", "Sub"]
    body = "".join(paragraph(f'<w:pPr><w:pStyle w:val="{name}"/></w:pPr>', name) for name in names)
    text = text_of(word_file(body, numbering=numbering, styles=styles))
    assert " ".join(text.split()) == "1. Top 1.1 Sub 1.2 Own 2. Top 2.1.1 Low 2.2 Sub"


def test_a_freehand_shape_is_marked_and_is_no_tracked_change():
    shape = "<w:r><w:drawing><a:custGeom><a:moveTo/></a:custGeom></w:drawing></w:r>"
    document = read_document(word_file(paragraph(shape)), "a.docx")
    assert (document.text, document.notes) == ("[Drawing]\n", ())


def test_a_charts_values_read_as_shown():
    def series(role, code, value):
        cache = f'<formatCode>{code}</formatCode><pt idx="0"><v>{value}</v></pt>'
        return f"<{role}><numRef><numCache>{cache}</numCache></numRef></{role}>"

    schema = "http://schemas.openxmlformats.org/drawingml/2006/chart"
    values = series("cat", "m/d/yyyy", 46100) + series("val", "0%", "0.14000000000000001")
    chart = f'<chart xmlns="{schema}"><plotArea><barChart><ser>{values}</ser></barChart></plotArea>'
    drawing = f'<w:r><w:drawing><chart xmlns="{schema}" r:id="chart"/></w:drawing></w:r>'
    text = text_of(word_file(paragraph(drawing), chart=f"{chart}</chart>"))
    assert "| 2026-03-19 | 14% |" in text


def test_an_amount_that_spans_rows_stands_once():
    def row(merge, amount):
        cell = f'<w:tc><w:tcPr><w:vMerge w:val="{merge}"/></w:tcPr>{paragraph(amount)}</w:tc>'
        return word_row("Rent").replace("</w:tr>", f"{cell}</w:tr>")

    rows = word_row("Item", "Sum") + row("restart", "$900") + row("continue", "")
    text = text_of(word_file(f"<w:tbl>{rows}</w:tbl>"))
    assert text.endswith("| Rent | $900 |\n| Rent | [Same cell as above: $900] |")


def test_a_word_table_keeps_its_columns_and_a_forms_rows():
    in_form = f"<w:sdt><w:sdtContent>{word_row('a|b', '', '250')}</w:sdtContent></w:sdt>"
    data = word_file(f"<w:tbl>{word_row('Item', 'Charged', 'Paid')}{in_form}</w:tbl>")
    assert text_of(data) == "| Item | Charged | Paid |\n| --- | --- | --- |\n| a\\|b |  | 250 |"


def test_tracked_changes_read_as_accepted_and_say_so():
    changes = f"<w:del>{run('30')}</w:del><w:ins>{run('14')}</w:ins>"
    document = read_document(word_file(paragraph("Due in ", changes)), "a.docx")
    assert document.text == "Due in 14\n" and "tracked changes" in document.notes[0]


def test_slides_have_their_numbers_and_notes():
    power = '<a:r><a:t>10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>6</a:t></a:r>'
    document = read_document(presentation(power, "", notes="Thank Ann."), "a")
    lines = [line for line in document.text.split("\n") if line]
    assert lines == ["[Slide 1 of 2]", "10⁶", "> Speaker's notes: Thank Ann.", "[Slide 2 of 2]"]
    assert [document.page_of(line) for line in (3, 7)] == [1, 2]


def test_arrows_on_a_slide_are_marked():
    assert text_of(presentation(ARROW)).endswith("[Drawing: arrows on this slide]")


def test_tables_on_one_sheet_stay_apart():
    rows = "".join(f'<x:row r="{n}"><x:c><x:v>{n}</x:v></x:c></x:row>' for n in (1, 2, 7))
    assert text_of(workbook(Sums=rows)).endswith("| 2 |\n|  |\n| 7 |")


def test_cells_read_as_shown_and_what_is_left_out_is_named():
    shown = '<x:row><x:c s="1"><x:v>0.15</x:v></x:c><x:c s="2"><x:v>1234</x:v></x:c></x:row>'
    hidden = '<x:row hidden="1"><x:c><x:v>777</x:v></x:c></x:row>'
    formula = "<x:row><x:c><x:f>A1*2</x:f></x:c></x:row>"
    text = text_of(workbook(Rates=shown + hidden + formula, Old=shown, hidden=["Old"]))
    assert text.split("\n\n") == [
        "## Rates",
        "| 15% | 01234 |\n| --- | --- |\n| [=A1*2, no saved value] |  |",
        "[Left out: 1 hidden row.]",
        "## Old",
        "[This sheet is hidden, and left out.]",
    ]


def test_rtf_gives_its_text_and_none_of_its_markup():
    data = (
        rb"{\rtf1{\fonttbl{\f0 Arial;}{\f1\fcharset2 Symbol;}}{\header QX-4471\par}"
        rb"\f0 5 {\f1 m}g to 10{\super 6} caf\'e9s\par}"
    )
    assert text_of(data, "a.txt") == "[Page header] QX-4471\n\n5 μg to 10⁶ cafés"


def test_open_document_keeps_raised_digits():
    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{prefix}:{name}:1.0"' for name in ("office", "text", "style"))
    content = (
        f'<office:document-content {spaces}><office:automatic-styles><style:style style:name="T">'
        '<style:text-properties style:text-position="super 58%"/></style:style>'
        "</office:automatic-styles><office:body><office:text><text:p>10"
        '<text:span text:style-name="T">6</text:span></text:p></office:text></office:body>'
        "</office:document-content>"
    )
    data = zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})
    assert text_of(data) == "10⁶"


def test_html_is_given_as_its_page_shows_it():
    html = (
        "<script>no()</script><p>10<sup>6</sup> <b>a_b</b> <img alt=Map> <input value=Ann>"
        "<input type=hidden value=no><table><tr><th>Area<th>Item<th>Paid"
        "<tr><td rowspan=2>North<td>Rent<td>900<tr><td>Roof<td>250</table>"
    )
    text = text_of(html.encode(), render_html=True)
    assert "10⁶ a_b [Picture: Map]" in text and "Ann" in text and "no" not in text
    assert text.endswith("| North | Rent | 900 |\n| North | Roof | 250 |")
    assert text_of(html.encode(), "a.html") == html


def lines_of(*contents, **options):
    return [line for line in text_of(drawn_pdf(*contents, **options)).split("\n") if line][1:]


@pytest.mark.parametrize("by_column", [False, True])
def test_a_pdf_table_keeps_its_columns_in_whichever_order_it_is_drawn(by_column):
    rows = [("Item", "Charged", "Paid"), ("Pears", "9", "3"), ("Roof", "", "250")]
    cells = [(x, y) for y in range(3) for x in range(3)]
    order = sorted(cells) if by_column else cells
    heading, *lines = lines_of("".join(at(50 + 90 * x, 700 - 14 * y, rows[y][x]) for x, y in order))
    assert [line.split() for line in lines] == [["Pears", "9", "3"], ["Roof", "250"]]
    assert lines[1].index("250") == heading.index("Paid")


def test_columns_of_prose_stay_apart_and_a_late_heading_comes_first():
    columns = [f"{side} column, line {n} of the text" for side in ("Left", "Right") for n in (1, 2)]
    drawn = [at(50 + 250 * (n // 2), 700 - 12 * (n % 2), text) for n, text in enumerate(columns)]
    lines = lines_of("".join(drawn) + at(50, 750, "Title"))
    assert [line.strip() for line in lines] == ["Title", *columns]


@pytest.mark.parametrize(
    ("commands", "text"),
    [
        ("(410) Tj /F 6 Tf 4 Ts (2) Tj /F 10 Tf 0 Ts ( birds) Tj", "410² birds"),
        ("(5 ) Tj /S 10 Tf (m) Tj /F 10 Tf (g) Tj", "5 μg"),
        ("[(12) -700 (9) -700 (3)] TJ", "12 9 3"),
        ("(1293 ) Tj 6 Tc [(1) 600 (293)] TJ", "1293 12 9 3"),
        ("0 1 -1 0 300 300 Tm (Turned text) Tj", "Turned text"),
    ],
)
def test_a_pdf_line_says_what_it_shows(commands, text):
    (line,) = lines_of(f"BT /F 10 Tf 50 700 Td {commands} ET")
    assert " ".join(line.split()).replace("µ", "μ") == text


def test_a_pdf_forms_values_stand_beside_their_labels():
    widget = "/Type/Annot /Subtype/Widget"
    fields = (
        f"<<{widget} /FT/Tx /T(a) /V(Ann Marsh) /Rect[120 696 300 712]>>"
        f"<<{widget} /FT/Btn /T(b) /V/Yes /AS/Yes /AP<</N<</Yes 4 0 R>>>> /Rect[120 648 130 658]>>"
        "<</Type/Annot /Subtype/Text /Contents(Check this) /Rect[50 500 70 520]>>"
    )
    form = {"page": f"/Annots[{fields}]", "catalog": "/AcroForm<</Fields[]>>"}
    lines = lines_of(at(50, 700, "Tenant:") + at(50, 650, "Pets:"), **form)
    expected = ["Tenant: Ann Marsh", "Pets: ☑", "[Comment: Check this]"]
    assert [" ".join(line.split()) for line in lines] == expected


@pytest.mark.parametrize(
    ("drawn", "text"),
    [
        ("50 699 m 60 709 l S 50 709 m 60 699 l S ", "☒ Yes ☐ No"),
        ("102 703 m 104 700 l 111 712 l S ", "☐ Yes ☒ No"),
        ("51 700 8 8 re f ", "■ Yes ☐ No"),
        ("1 g 51 700 8 8 re f 0 g ", "☐ Yes ☐ No"),
        (at(52, 700, "X"), "X Yes ☐ No"),
    ],
)
def test_a_printed_form_keeps_its_ticks(drawn, text):
    boxes = "50 699 10 10 re S 100 699 10 10 re S 50 300 10 10 re S "
    (line,) = lines_of(boxes + drawn + at(64, 700, "Yes") + at(114, 700, "No"))
    assert " ".join(line.split()) == text


@pytest.mark.parametrize(
    ("line", "mark"),
    [
        ("82 702.5 11 0.6 re f ", " [Struck out: 30]"),
        ("82 698 11 0.6 re f ", ""),
        ("10 702.5 500 0.6 re f ", ""),
    ],
)
def test_a_line_through_text_strikes_it_out(line, mark):
    assert lines_of(at(50, 700, "Due in 30 14 days") + line) == [f"Due in 30 14 days{mark}"]


def test_text_beyond_a_pages_edges_is_kept_out_of_its_lines():
    lines = lines_of(at(50, 700, "Rent") + at(400, 700, "900"), page="/CropBox[0 0 300 800]")
    assert lines[::2] == ["Rent", "900"] and "outside the page" in lines[1]


def test_a_footer_that_is_drawn_first_takes_no_row_out_of_its_table():
    value = "paid by the tenant on the first day of each month"
    rows = at(50, 700, "Deposit") + at(50, 650, "Rent and") + at(50, 638, "charges")
    drawn = at(300, 50, "Page 7") + at(50, 750, "Terms") + at(50, 730, value + value) + rows
    lines = [line.strip() for line in lines_of(drawn + at(200, 650, value))]
    assert lines.index(value) > lines.index("Rent and") > lines.index("Deposit")


def test_an_arabic_row_reads_from_the_right_with_its_ligatures_in_order():
    letters = "<61> <0645> <62> <06440627> <63> <0633> <64> <0646> <65> <0639>"
    codes = f"1 begincodespacerange <00> <FF> endcodespacerange 5 beginbfchar {letters} endbfchar"
    font_map = f"9 0 obj\n<</Length {len(codes)}>>\nstream\n{codes}\nendstream\nendobj\ntrailer"
    data = drawn_pdf(at(50, 700, "aed") + at(300, 700, "abc"))
    data = data.replace(b"/Helvetica", b"/Helvetica /ToUnicode 9 0 R")
    assert text_of(data.replace(b"trailer", font_map.encode())).split()[-2:] == ["سلام", "نعم"]


def test_lines_under_a_large_title_are_not_its_subscript():
    drawn = at(50, 700, "Sales", 100) + at(90, 670, "12") + at(90, 658, "9")
    assert [line.strip() for line in lines_of(drawn)] == ["Sales", "12", "9"]


def test_pictures_and_scans_are_marked_in_their_places():
    first = picture_at(50, 500) + at(50, 700, "Above") + at(50, 400, "Below")
    document = read_document(drawn_pdf(first, picture_at(0, 0, 600), ""), "a.pdf")
    assert re.fullmatch(r"(?s).*Above\s+\[Picture]\s+Below.*2 of 3.*scan.*blank.*", document.text)
    assert "1 of its 3 pages" in document.notes[0] and not document.is_scan
    assert read_document(drawn_pdf(picture_at(0, 0, 600), ""), "a.pdf").is_scan


def test_a_page_is_drawn_large_enough_to_read():
    (page,) = draw_pages(pdf("a", "b"), "a.pdf", [2])
    assert PIL.Image.open(io.BytesIO(page.data)).size == (1200, 1600)
    with pytest.raises(DocumentError, match="pages 1 to 2"):
        draw_pages(pdf("a", "b"), "a.pdf", [3])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pdf", pdf("a", trailer=LOCK), "is locked"),
        ("a.pdf", pdf("a")[:60], "damaged"),
        ("a.pdf", pdf(*["a"] * 2001), "over 2,000 pages"),
        ("a.docx", word_document("a")[:300], "damaged"),
        ("a.docx", OLE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("a.docx", word_file("<w:p/>" * 1_100_000), "too large"),
        ("a.docx", word_file(" " * 101_000_000), "too large"),
        ("a.msg", OLE, "Outlook message"),
        ("a.pages", zipped({"Index/Document.iwa": "x"}), "Apple Pages"),
        ("a", zipped({"b.txt": "x"}), "ZIP archive"),
        ("a", b"PAR1" + bytes(50), "--data"),
        ("a", b"II*\0" + bytes(50), "TIFF"),
        ("a.gz", gzip.compress(b"text")[:-6], "unfinished gzip"),
        ("a.gz", gzip.compress(b"a" * 51_000_000, 1), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_gives_no_text_names_the_cause(name, data, cause):
    with pytest.raises(DocumentError, match=cause):
        read_document(data, name)


def test_a_faulty_part_leaves_the_rest_readable():
    document = read_document(word_file(paragraph("heron"), header="<w:p>"), "a.docx")
    assert document.text == "heron\n" and "cannot be read" in document.notes[0]


def test_a_slow_file_fails_alone(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DocumentError, match="takes over 0 s"):
        patch.setattr(documents.workers, "MAX_SECONDS", 0)
        read_document(pdf("slow"), "slow.pdf")
    assert "next" in text_of(pdf("next"))


def test_reading_uses_no_network():
    """Each format's way to refer to a server leads to one that counts its callers."""
    callers = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        threading.Thread(target=lambda: callers.append(server.accept()), daemon=True).start()
        link = f'<w:fldSimple w:instr="INCLUDETEXT {url}">{run("heron")}</w:fldSimple>'
        entity = f'<!DOCTYPE d SYSTEM "{url}" [<!ENTITY e SYSTEM "{url}">]><d>&e;</d>'
        with_entity = zipped(
            {"mimetype": "application/vnd.oasis.opendocument.text"} | {"content.xml": entity}
        )
        html = f'<link rel=stylesheet href="{url}"><img src="{url}"><iframe src="{url}"></iframe>'
        action = f"/OpenAction <</S/URI /URI({url})>>"
        assert text_of(word_file(paragraph(link))) == "heron"
        assert "[Picture]" in text_of(html.encode(), render_html=True)
        assert read_document(drawn_pdf(picture_at(0, 0), catalog=action), "scan.pdf").is_scan
        with pytest.raises(DocumentError):
            read_document(with_entity, "a.odt")
        assert callers == []
        socket.create_connection(server.getsockname()).close()  # It lets the thread end.


def test_anydoc_is_called_only_through_its_compiled_part():
    """Its Python functions `to_markdown*` can upload a file for OCR."""
    source = "".join(file.read_text() for file in Path(documents.__file__).parent.glob("*.py"))
    assert set(re.findall(r"anydoc\.([a-z_]+)\(", source)) == {"format_from_bytes", "to_document"}
