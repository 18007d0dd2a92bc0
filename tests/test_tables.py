"""A table as people save it reads as a clean one, or is refused with the cause."""

import csv
import datetime
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from conceptlab.data.sheets import grid
from conceptlab.data.sheets.columns import as_values
from conceptlab.data.sheets.tables import is_table, read_table
from conceptlab.errors import ConceptLabError

CLEAN = "image,size,grade\na.png,1.5,1\nb.png,,2\nc.png,1200.25,4\n"
EXPECTED = {"image": ["a.png", "b.png", "c.png"], "size": [1.5, None, 1200.25], "grade": [1, 2, 4]}
ROWS = [list(EXPECTED), *map(list, zip(*EXPECTED.values(), strict=True))]


def lists(frame):
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


def workbook(merge=(), hide=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hide else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merge:
            sheet.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_tables_are_told_by_suffix():
    names = ["a.CSV", "a.tsv.GZ", "a.b.Xlsx", "a.ods", "a.txt", "a.gz", "csv"]
    assert [is_table(Path(name)) for name in names] == [True] * 4 + [False] * 3


def test_a_clean_file_has_its_row_numbers_and_types(read):
    frame, notes = read(CLEAN.replace("b.png", "\nb.png"))
    assert (lists(frame), list(frame.index), notes) == (EXPECTED, [2, 4, 5], [])
    assert (frame["size"].dtype, frame["grade"].dtype) == (np.float64, np.int64)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("\n", "\n,").replace("image", ",image"),
        CLEAN.replace(",,", ", N/A ,"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "image;size;grade\na.png;1,5;1\nb.png;#N/A;2\nc.png;1.200,25;4",
        'image,size,grade\n"a.png" ,"1,5",1\nb.png,?,2\nc.png, "1 200,25",4',
        'image,size,grade\na.png,1.5,1\nb.png,-,2\nc.png,"1,200.25",4',
    ],
)
def test_other_spellings_need_no_note(read, content):
    frame, notes = read(content)
    assert (lists(frame), notes) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("content", "noted"),
    [
        ("Eye study\n\n" + CLEAN, "row 1 ('Eye study')"),
        ("Eye study,,\nExported:,2024-05-01,\n" + CLEAN, "row 2 ('Exported:, 2024-05-01')"),
        ("Eyes, left, 2024\n" + CLEAN.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25"), "Eyes, left"),
        (",Findings,\n" + CLEAN, "Findings"),
        (CLEAN.replace("grade\n", "grade\n,mm,\n"), "units"),
        (CLEAN.replace("b.png", "image,size,grade\nb.png"), "repeat of the header"),
        (CLEAN + "Total,1201.75,7\n\nGraded in May 2024\n", "row 5 ('Total, 1201.75, 7')"),
        (CLEAN + ",1201.75,7\n", "row 5"),
        (pd.read_csv(io.StringIO(CLEAN)).to_csv(), "row labels"),
    ],
)
def test_what_is_passed_over_is_noted(read, content, noted):
    frame, notes = read(content)
    assert lists(frame) == EXPECTED
    assert noted in " ".join(notes)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("image,x,y\na.png,,\nb.png,1,2\nc.png", {"image": ["a.png", "b.png", "c.png"], "x": [None, 1, None]}),
        ("kind,n\ntotal,1\npartial,2\ntotal,3", {"kind": ["total", "partial", "total"]}),
        ("a,b\nNone,no\nNA,null", {"a": ["None", None], "b": ["no", None]}),
        ("test,n\n+,1\n-,2", {"test": ["+", "-"]}),
        ("id;size\nx;1,5\ny;<5\nz;1.200", {"size": ["1.5", "<5", "1200"]}),
        ("id,n\n12345678901234567891,1\n12345678901234567892,2", {"id": [f"1234567890123456789{n}" for n in (1, 2)]}),
        ("a,b\n1.234,1\n2.345,2", {"a": [1.234, 2.345]}),
        ("a;b\n1.234;0,5\n2.345;2", {"a": [1234, 2345]}),
        ("size\n1,5\n2\n2,25", {"size": [1.5, 2, 2.25]}),
        ("image,found\na.png,x|y\nb.png,x|z", {"found": ["x|y", "x|z"]}),
        ("image;size, mm\na.png;1,5\nb.png;2,5", {"size, mm": [1.5, 2.5]}),
        ("text\nWell, yes\nNo, thanks\nFine", {"text": ["Well, yes", "No, thanks", "Fine"]}),
        ('text\n"Well, yes"\nI came, I saw, I left', {"text": ["Well, yes", "I came, I saw, I left"]}),
        ("text\nWell,yes\nNo\nFine\nGood", {"text": ["Well,yes", "No", "Fine", "Good"]}),
        ("Ages\n\nage\n50\n60", {"age": [50, 60]}),
        ('text\tn\n"Oh\t1\nno"\t2', {"text": ['"Oh', 'no"']}),
        ('text\tn\n"Oh," he said\t1\nno\t2', {"text": ['"Oh," he said', "no"]}),
        ('text,n\n"two\nlines, ""quoted""",1', {"text": ['two\nlines, "quoted"']}),
        ("image,,n\na.png,left,1\nb.png,left,2", {"column B": ["left", "left"], "n": [1, 2]}),
        ("Site:,Leeds,,\nimage,a,b,c\nx1,yes,,\nx2,,yes,\nx3,no,,", {"image": ["x1", "x2", "x3"]}),
        ("Site:,Leeds\nDate:,May\nimage,n\na.png,1", {"n": [1]}),
        ("name,n\nAda,1\nMax,2", {"name": ["Ada", "Max"]}),
        ("name,n\nAda,1\nBob,3\nMean,2\nMax,3", {"name": ["Ada", "Bob"]}),
        ("1.5,\n2.5,3\n4,5", {"0": [1.5, 2.5, 4], "1": [None, 3, 5]}),
        ("0,1\n0.5,1.5\n2.5,3.5", {"0": [0.5, 2.5], "1": [1.5, 3.5]}),
        (",0,1,2\n0,5,6,7\n1,8,9,1", {"0": [5, 8], "2": [7, 1]}),
        (",x\n0,5\n1,8", {"x": [5, 8]}),
    ],
)
def test_awkward_tables_keep_every_value(read, content, expected):
    found = lists(read(content)[0])
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("name\nMüller".encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16-le"), "CSV UTF-8"),
        ("a;b\nx;12\ny;1.234", r"row 3, column 'b' holds '1\.234'.*decimal="),
        ('a,b\nx,"1,234"', r"row 2, column 'b' holds '1,234'.*decimal="),
        ("a;b\n1,5;2.5", r"'1,5', but.*'2\.5'"),
        (CLEAN.partition("\n")[2], "row 1 .* looks like data.*header="),
        ("cat,small\ndog,big\ncat,big", "looks like data"),
        ("It was a very fine day.\nIt was not so fine.\nWe went home, and slept.", "looks like data"),
        ("0,1\n1,0\n1,1", "may be the header or data"),
        (CLEAN + "d.png,1,5,2", "row 5 .* more cells"),
        ("text,label\nfine,a\nwell, yes, but, no, then,b\ngood,c", "row 3 .* more cells"),
        ("text,label\nWell, yes,a\nNo, thanks,b\nOh, dear,c", "row 2 .* more cells"),
        ('a,b\n"x,1\ny,2', "row 2 has a quotation mark"),
        ("a,b,a\n1,2,3", "columns A and C are both named 'a'"),
    ],
)
def test_doubtful_tables_are_refused_by_name(read, content, message):
    with pytest.raises(ConceptLabError, match=r"table\.csv.*" + message):
        read(content)


def test_the_decimal_mark_can_be_given(read):
    assert lists(read("a;b\n1.234;1,234", decimal=",")[0]) == {"a": [1234], "b": [1.234]}
    assert lists(read("a;b\n1.234;1,234", decimal=".")[0]) == {"a": [1.234], "b": [1234]}
    assert lists(read("1,5\n2,5", decimal=",")[0]) == {"0": [1.5, 2.5]}


def test_a_header_can_be_given(read):
    data = CLEAN.partition("\n")[2]
    for content in (data, "Exported in May\n" + data, CLEAN):
        assert lists(read(content, header=list(EXPECTED))[0]) == EXPECTED
    assert lists(read("Well, yes\nNo, thanks", header=["text"])[0]) == {"text": ["Well, yes", "No, thanks"]}
    assert lists(read("a.png,\nb.png,1", header=["image", "n"])[0])["image"] == ["a.png", "b.png"]
    with pytest.raises(ConceptLabError, match=r"has 2 names, but .* 3 columns"):
        read(data, header=["a", "b"])
    with pytest.raises(ConceptLabError, match="looks like column names"):
        read(CLEAN, header=["a", "b", "c"])


def test_text_columns_stay_as_written(read):
    assert lists(read("ID;n\n007;1\n1.234;2\nNA;3\n;4", as_text=["id"])[0])["ID"] == ["007", "1.234", "NA", None]
    assert lists(read(workbook(s=[["id"], [12.0], ["007"]]), "t.xlsx", as_text=["id"])[0]) == {"id": ["12", "007"]}
    with pytest.raises(ConceptLabError, match=r"table\.csv.*no column 'imge'.*'image'"):
        read(CLEAN, as_text=["imge"])


@given(
    numbers=st.lists(st.none() | st.integers(-(10**9), 10**9), min_size=1, max_size=8),
    note=st.text("ab ,;|\"'é", min_size=1, max_size=8).filter(str.strip),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ",")]),
    blank_rows=st.sets(st.integers(0, 8)),
    title=st.booleans(),
)
@example(numbers=[None, None], note=" ;", separator=",", marks=("", "."), blank_rows=set(), title=True)
def test_a_round_trip(tmp_path_factory, numbers, note, separator, marks, blank_rows, title):
    sizes = [None if number is None else number / 100 for number in numbers]
    images = [f"{row}.png" for row in range(len(sizes))]
    spelling = str.maketrans({",": marks[0], ".": marks[1]})
    rows = [["image", "size", "note"]]
    for row, size in enumerate(sizes):
        rows += [["", "", ""]] * (row in blank_rows)
        rows.append([images[row], "" if size is None else f"{size:,.2f}".translate(spelling), note])
    path = tmp_path_factory.mktemp("trip") / "table.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["Eye study"]] * title + rows)
    assert lists(read_table(path)[0]) == {"image": images, "size": sizes, "note": [note.strip()] * len(sizes)}


def test_a_gzipped_file(read):
    assert lists(read(gzip.compress(CLEAN.encode()), "t.CSV.GZ")[0]) == EXPECTED
    with pytest.raises(ConceptLabError, match=r"Cannot read .*t\.csv\.gz"):
        read(gzip.compress(CLEAN.encode())[:-20], "t.csv.gz")


def test_a_workbook_with_a_title_and_a_margin(read):
    rows = [[], [None, "Eye study"], [], *([None, *row] for row in ROWS)]
    frame, notes = read(workbook(s=rows, merge=["B2:D2"]), "t.XLSX")
    assert (lists(frame), list(frame.index)) == (EXPECTED, [5, 6, 7])
    assert len(notes) == 1 and "Eye study" in notes[0]


def test_a_workbooks_own_types(read):
    rows = [["seen", "ok", "size", "ratio"], [datetime.date(1970, 1, 3), True, 1.234, 2]]
    rows.append([datetime.datetime(1970, 2, 1, 12), False, "2,5", "#DIV/0!"])
    frame, _ = read(workbook(s=rows), "t.xlsx")
    assert [as_values(frame[name]).tolist() for name in rows[0][:3]] == [[2, 31.5], [True, False], [1.234, 2.5]]
    with pytest.raises(ConceptLabError, match="Row 3 of column 'ratio' holds '#DIV/0!'"):
        as_values(frame["ratio"])


def test_merged_cells(read):
    rows = [["patient", "Eyes", None], [None, "left", "right"], ["p1", 1, 2], [None, 3, 4], [None, 5, 6]]
    frame, _ = read(workbook(s=rows, merge=["A1:A2", "B1:C1", "A3:A4"]), "t.xlsx")
    assert lists(frame) == {"patient": ["p1", "p1", None], "left": [1, 3, 5], "right": [2, 4, 6]}


def test_choosing_a_sheet(read):
    assert lists(read(workbook(empty=[], data=ROWS), "t.xlsx")[0]) == EXPECTED
    assert "hidden sheet 'lists'" in read(workbook(data=ROWS, lists=[["x"]], hide=["lists"]), "t.xlsx")[1][0]
    both = workbook(about=[["Read me"]], Data=ROWS)
    assert lists(read(both, "t.xlsx", sheet="data")[0]) == lists(read(both, "t.xlsx", sheet=1)[0]) == EXPECTED
    for sheet in (None, "dta", 2):
        with pytest.raises(ConceptLabError, match=r"\['about', 'Data'\]"):
            read(both, "t.xlsx", sheet=sheet)


def test_an_opendocument_sheet(read):
    def cell(kind, value):
        return f'<table:table-cell office:value-type="{kind}" {value}></table:table-cell>'

    cells = [cell("string", 'office:string-value="size"'), cell("float", 'office:value="1.234"')]
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in cells)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<content><table:table table:name="s">{rows}</table:table></content>')
    assert lists(read(file.getvalue(), "t.ods")[0]) == {"size": [1.234]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: workbook(s=[["a", "b"], [1, "=A2*2"]]), "cell B2 holds a formula with no stored value"),
        (lambda: workbook(s=[["a"], *[[]] * 9000, {"XFD": 1}]), "column XFD and row 9002.*limit"),
        (lambda: workbook(s=ROWS)[:-99], "as a workbook"),
        (lambda: CLEAN, "as a workbook"),
    ],
)
def test_bad_workbooks_are_refused_by_name(read, content, message):
    with pytest.raises(ConceptLabError, match=r"t\.xlsx.*" + message):
        read(content(), "t.xlsx")


@pytest.mark.parametrize(
    ("limit", "most", "unit"),
    [("FILE_BYTES", 20, "bytes"), ("ROWS", 2, "rows"), ("COLUMNS", 2, "columns"), ("CELLS", 9, "cells")],
)
def test_limits(read, monkeypatch, limit, most, unit):
    monkeypatch.setattr(grid, f"MOST_{limit}", most)
    for content, name in ((CLEAN, "t.csv"), (workbook(s=ROWS), "t.xlsx")):
        with pytest.raises(ConceptLabError, match=f"over the limit of {most} {unit}"):
            read(content, name)


def test_too_many_rows_are_refused_unparsed(read, monkeypatch):
    assert len(read("a,b\n" + "\n" * 2**20 + "1,2")[0]) == 1
    monkeypatch.delattr(csv, "reader")
    with pytest.raises(ConceptLabError, match="1,000,000 rows"):
        read('"a",1\n' * 1_100_000)


def test_limits_hold_for_what_is_packed(read, monkeypatch):
    monkeypatch.setattr(grid, "MOST_FILE_BYTES", 9000)
    monkeypatch.setattr(grid, "MOST_UNPACKED_BYTES", 9000)
    for content, name in ((gzip.compress(CLEAN.encode() * 999), "t.csv.gz"), (workbook(s=ROWS), "t.xlsx")):
        with pytest.raises(ConceptLabError, match="9,000 bytes, unpacked"):
            read(content, name)
