"""Small files of the kinds that are not plain text."""

import io
import zipfile

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# An empty password does not fit these entries, so a reader has to ask for one.
LOCK = f"/Encrypt <</Filter/Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}>>>"
PRIVATE_KEY = f"-----BEGIN {'PRIVATE'} KEY-----\n{'Tm90QUtleQ' * 6}\n-----END PRIVATE KEY-----\n"

_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_NAMESPACES = (
    f'xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main" xmlns:r="{_RELATIONS}" '
    f'xmlns:a="{_SCHEMAS}/drawingml/2006/main" xmlns:p="{_SCHEMAS}/presentationml/2006/main" '
    f'xmlns:x="{_SCHEMAS}/spreadsheetml/2006/main" xmlns:m="{_SCHEMAS}/officeDocument/2006/math" '
    f'xmlns:wp="{_SCHEMAS}/drawingml/2006/wordprocessingDrawing"'
)


def pdf(*pages: str, trailer: str = "") -> bytes:
    """Each page holds the lines of one text."""
    drawn = ("".join(f"({line})' " for line in text.splitlines()) for text in pages)
    contents = [lines and f"BT /F 10 Tf 12 TL 50 750 Td {lines}ET" for lines in drawn]
    return drawn_pdf(*contents, trailer=trailer)


def drawn_pdf(*contents: str, page: str = "", catalog: str = "", trailer: str = "") -> bytes:
    """A page for each content stream. There is no cross-reference table to keep right."""
    fonts = "".join(
        f"/{name} <</Type/Font /Subtype/Type1 /BaseFont/{font}>>"
        for name, font in {"F": "Helvetica", "S": "Symbol"}.items()
    )
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(contents)))
    objects = [f"<</Type/Catalog /Pages 2 0 R {catalog}>>"]
    objects += [f"<</Type/Pages /Kids [{kids}] /Count {len(contents)} /MediaBox [0 0 600 800]>>"]
    for content in contents:
        resources = f"/Resources <</Font <<{fonts}>>>> /Contents {len(objects) + 2} 0 R"
        objects += [f"<</Type/Page /Parent 2 0 R {resources} {page}>>"]
        objects += [f"<</Length {len(content)}>>\nstream\n{content}\nendstream"]
    body = "".join(f"{number} 0 obj\n{item}\nendobj\n" for number, item in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R {trailer}>>\n%%EOF\n".encode()


def at(x, y, text, size=10):
    """A content stream's commands that write the text at a point."""
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET "


def picture_at(x, y, size=100):
    return f"q {size} 0 0 {size} {x} {y} cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q "


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def _package(main, parts, related):
    """`parts` has each part's root and content; `related` its references, by id and kind."""
    files = {"[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"/>'}
    for name, (root, content) in parts.items():
        files[name] = f"<{root} {_NAMESPACES}>{content}</{root.split()[0]}>"
    for name, references in ({"": [("main", "officeDocument", main)]} | related).items():
        directory, _, file = name.rpartition("/")
        listed = "".join(
            f'<Relationship Id="{key}" Type="{_RELATIONS}/{kind}" Target="/{target}"/>'
            for key, kind, target in references
        )
        files[f"{directory}/_rels/{file}.rels".lstrip("/")] = (
            f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{listed}</Relationships>'
        )
    return zipped(files)


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*runs):
    return f"<w:p>{''.join(one if one.startswith('<') else run(one) for one in runs)}</w:p>"


def word_row(*cells):
    return f"<w:tr>{''.join(f'<w:tc>{paragraph(cell)}</w:tc>' for cell in cells)}</w:tr>"


def word_file(body, **others):
    """`others` are parts by their kind, such as `header` or `footnotes`."""
    main = "word/document.xml"
    parts = {main: ("w:document", f"<w:body>{body}</w:body>")}
    roots = {"header": "hdr", "footer": "ftr"}
    parts |= {
        f"word/{kind}.xml": (f"w:{roots.get(kind, kind)}", xml) for kind, xml in others.items()
    }
    return _package(main, parts, {main: [(kind, kind, f"word/{kind}.xml") for kind in others]})


def word_document(*paragraphs, table=()):
    rows = "".join(word_row(*cells) for cells in table)
    return word_file("".join(map(paragraph, paragraphs)) + (rows and f"<w:tbl>{rows}</w:tbl>"))


def presentation(*slides, notes=""):
    """Each slide is the runs of one text box. The notes are the first slide's."""

    def tree(runs):
        shape = f"<p:sp><p:txBody><a:p>{runs}</a:p></p:txBody></p:sp>"
        return f"<p:cSld><p:spTree>{shape}</p:spTree></p:cSld>"

    main = "ppt/presentation.xml"
    names = [f"ppt/slides/slide{number}.xml" for number in range(len(slides))]
    listed = "".join(f'<p:sldId id="{256 + n}" r:id="s{n}"/>' for n in range(len(slides)))
    parts = {main: ("p:presentation", f"<p:sldIdLst>{listed}</p:sldIdLst>")}
    parts |= {name: ("p:sld", tree(runs)) for name, runs in zip(names, slides, strict=True)}
    parts["ppt/notes.xml"] = ("p:notes", tree(f"<a:r><a:t>{notes}</a:t></a:r>"))
    related = {main: [(f"s{n}", "slide", name) for n, name in enumerate(names)]}
    return _package(main, parts, related | {names[0]: [("n", "notesSlide", "ppt/notes.xml")]})


def workbook(hidden=(), **sheets):
    """Each sheet is the XML of its rows. Style 1 is a percentage, and 2 a code of five digits."""
    main = "xl/workbook.xml"
    states = dict.fromkeys(sheets, "visible") | dict.fromkeys(hidden, "hidden")
    listed = "".join(
        f'<x:sheet name="{name}" r:id="{name}" state="{states[name]}"/>' for name in sheets
    )
    formats = '<x:numFmts><x:numFmt numFmtId="164" formatCode="00000"/></x:numFmts>'
    styles = '<x:cellXfs><x:xf numFmtId="0"/><x:xf numFmtId="9"/><x:xf numFmtId="164"/></x:cellXfs>'
    parts = {main: ("x:workbook", f"<x:sheets>{listed}</x:sheets>")}
    parts["xl/styles.xml"] = ("x:styleSheet", formats + styles)
    for name, rows in sheets.items():
        parts[f"xl/{name}.xml"] = ("x:worksheet", f"<x:sheetData>{rows}</x:sheetData>")
    return _package(main, parts, {main: [(name, "worksheet", f"xl/{name}.xml") for name in sheets]})
