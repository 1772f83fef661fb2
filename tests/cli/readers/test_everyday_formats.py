"""Arrow IPC, JSON Lines, Excel and lists in cells, as people save them, and damaged files."""

import datetime
import gzip
import io
import json
import re
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from files import loaded, opened, stage_in_pieces
from numpy.testing import assert_array_equal

from chunkdist.cli import main

COLUMNS = {"id": ["Zoë", "007", "NA"], "x": [0.1 + 0.25, -3.5, 1.234], "y": [1200, 5, 9]}
HEADER, *ROWS = [list(COLUMNS), *map(list, zip(*COLUMNS.values()))]
VECTORS = np.array([[0.5, -1e-9, 2], [3, np.nan, 5]] * 4).repeat(5, axis=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def command(line):
    return CliRunner().invoke(main, line.split())


def ipc(writer, table):
    with writer(content := io.BytesIO(), table.schema) as opened:
        opened.write_table(table, max_chunksize=2)
    return content.getvalue()


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_both_forms_of_arrow(writer):
    content = ipc(writer, pa.table(COLUMNS))
    assert loaded(put("t.arrow", content)).to_dict("list") == COLUMNS
    offsets = np.int32([0, 4, 7]).tobytes()
    for damaged in (content[:-30], content.replace(offsets, np.int32([0, 2**30, 7]).tobytes())):
        with pytest.raises(ValueError, match=r"Cannot read .*t\.arrow"):
            loaded(put("t.arrow", damaged))


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 8), pd.Index([*"aab"], name="n")])
def test_feather_keeps_its_index(index):
    (frame := pd.DataFrame(COLUMNS, index)).to_feather("t.feather")
    pd.testing.assert_frame_equal(loaded("t.feather", columns=["y"]), frame[["y"]])


def test_later_json_lines_widen_the_types(monkeypatch):
    stage_in_pieces(monkeypatch, 1)
    rows = [{"id": "2024-01-31", "x": 1, "n": None}] * 20 + [{"n": 2**60 + 1, "x": 0.5, "id": "b"}]
    rows += [{"id": 'a "NaN', "x": np.nan, "late": [1, 2]}]
    text = "\ufeff" + "".join(f"{json.dumps(row)}\r\n\r\n" for row in rows)
    got = loaded(put("t.jsonl.gz", gzip.compress(text.encode())), label="id")
    assert got["id"].tolist() == ["2024-01-31"] * 20 + ["b", 'a "NaN']
    assert_array_equal(got["x"], [1] * 20 + [0.5, np.nan])
    assert got["n"].dropna().tolist() == [2**60 + 1]
    assert got["late"].dropna().to_dict() == {21: [1, 2]}


def test_dates_in_json_lines_serve_as_windows():
    days = ["2024-01-05", "2024-01-06", "2024-03-01"]
    put("t.jsonl", "".join(f'{{"day": "{day}", "x": {n * n}}}\n' for n, day in enumerate(days)))
    printed = command("nearest t.jsonl -k 1 --exclude day=30D").stdout
    assert pd.read_csv(io.StringIO(printed))["j"].tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x": 1}, {"x": 2}]', "one JSON object on each line"),
        ('{"x": 1}\n{"x": "a"}', "/x.*one type for each field"),
        ('{"x": 1}\n{"x": 2', "one JSON object on each line"),
        (f'{{"id": {2**64 - 1}, "x": 1}}', "'id' has numbers too long"),
        ("\n", "no rows"),
    ],
)
def test_faulty_json_lines(text, message):
    with pytest.raises(ValueError, match=message):
        loaded(put("t.jsonl", text), label="id")


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


SHEETS = {
    "clean": [HEADER, *ROWS],
    "title": [["Survey, 2024"], ["Made on", datetime.date(2024, 1, 31)], [], HEADER, *ROWS],
    "empty rows": [HEADER, [], ROWS[0], [None, " "], *ROWS[1:], [], []],
    "margins": [[], *([None, *row[:2], None, row[2]] for row in [HEADER, *ROWS])],
    "title in the margin": [["Survey"], *([None, *row] for row in [HEADER, *ROWS])],
    "notes": [HEADER, *ROWS, [], ["Source: a survey"], [None, "In metres"]],
    "numbers as text": [HEADER, *([*map(str, row)] for row in ROWS)],
}


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("rows", SHEETS.values(), ids=SHEETS)
def test_sheets_read_alike(rows):
    assert loaded(workbook(data=rows), label="id").to_dict("list") == COLUMNS


def test_a_decimal_mark_for_text_leaves_a_sheet_s_numbers_alone():
    assert loaded(workbook(data=[["x"], [1.234], ["2,5"]]), decimal=",")["x"].tolist() == [
        1.234,
        2.5,
    ]


def test_a_last_row_with_only_a_label_is_no_note():
    assert len(loaded(workbook(data=[HEADER, *ROWS, ["d"]]), label="id")) == 4


def test_formulas_give_their_stored_results():
    with ZipFile(workbook(data=[["x", "y"], ["=1+2", '=""'], [4, 5]])) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    name = "xl/worksheets/sheet2.xml"  # As Excel would have saved it.
    parts[name] = re.sub(rb"(1\+2</f>)<v(></v| ?/)>", rb"\1<v>3</v>", parts[name])
    parts[name] = parts[name].replace(b'r="B2"', b'r="B2" t="str"')
    with ZipFile("t.xlsx", "w") as book:
        for name, content in parts.items():
            book.writestr(name, content)
    assert_array_equal(loaded("t.xlsx"), [[3, np.nan], [4, 5]])


def test_several_sheets_need_a_choice():
    sheets = {"Notes": [["See the next sheet."]], "Data": [HEADER, *ROWS]}
    assert loaded(workbook(["Notes"], **sheets), label="id").to_dict("list") == COLUMNS
    assert loaded(workbook(**sheets), label="id", sheet="Data").to_dict("list") == COLUMNS
    for name in (None, "Dta"):
        with pytest.raises(ValueError, match=r"--sheet.*'Notes', 'Data'"):
            loaded("t.xlsx", sheet=name)


def test_cells_of_a_sheet_keep_their_types():
    days = [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1, 6)]
    rows = [["day", "n", "ok", 'a "b"\nc'], [days[0], 7, True, "#N/A"], [days[1], 8, False, 1]]
    got = loaded(workbook(data=rows), label="day", keys=["n"])
    assert got.fillna(-1).to_dict("list") == {
        "day": ["2024-01-31", "2024-02-01 06:00:00"],
        "n": [7, 8],
        "ok": [True, False],
        'a "b"\nc': [-1, 1],
    }


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(
    ("last", "message"),
    [
        (["d", "#DIV/0!", 1], "line 6: column 'x' has '#DIV/0!'"),
        (["Total", 1, 1], "line 6.*--keep-total"),
        (["d", "=B3*2", 1], "formula.*B6"),
    ],
)
def test_faulty_sheets(last, message):
    with pytest.raises(ValueError, match=message):
        loaded(workbook(data=[["Title"], HEADER, *ROWS, last]), label="id")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "cell", [np.ndarray.tolist, np.array, list], ids=["json", "numpy", "typed"]
)
def test_lists_in_cells(monkeypatch, cell, separator):
    stage_in_pieces(monkeypatch, 100)
    frame = pd.DataFrame({"id": [*"abcdefghi"], "e": [*map(cell, VECTORS), None]})
    got = loaded(put("t.csv", frame.to_csv(sep=separator, index=False)))["e"]
    assert_array_equal(np.array(got.dropna().tolist(), float), VECTORS)
    assert got.isna().tolist() == [False] * 8 + [True]


def test_lists_that_are_faulty_or_text():
    with pytest.raises(ValueError, match=r"line 2.*cut short"):
        loaded(put("t.csv", f'n,e\na,"{np.zeros(2000)}"\n'))
    put("t.csv", 'n,e\n[a],"[1, 2]"\n[b],"[3, x]"\n')
    with pytest.raises(ValueError, match=r"line 3: column 'e' has '\[3, x\]'"):
        loaded("t.csv")
    assert loaded("t.csv", text=["e"]).iloc[0].tolist() == ["[a]", "[1, 2]"]


def test_a_tsv_is_split_on_tabs():
    put("t.tsv", "week, from\tsales, net\nMay 3, 2020\t1,020,400\nMay 10, 2020\t1,310,800\n")
    assert loaded("t.tsv")["sales, net"].tolist() == [1_020_400, 1_310_800]
    assert loaded(put("t.tsv", "sales\n1,020,400\n"))["sales"].tolist() == [1_020_400]
    assert list(loaded(put("t.tsv", "n;x\na;2\nb;4\n"))) == ["n", "x"]
    with pytest.raises(ValueError, match=r"no tabs.*--delimiter ','"):
        loaded(put("t.tsv", "x,y\n1,2\n3,4\n"))


@pytest.mark.parametrize("options", ["--numeric-only", "--numeric-only --between columns"])
def test_each_column_that_is_left_out_is_named(options):
    columns = {"id": ["a", "b"], "x": [0, 1], "y": [1, 3], "s": [{"a": 1}] * 2, "t": ["p", "q"]}
    pq.write_table(pa.table(columns), "t.parquet")
    assert "not numbers: s, t.\n" in command(f"pairwise t.parquet --label id {options}").stderr
    assert "Left out" not in command("pairwise t.parquet --columns x,y").stderr


def test_a_parquet_page_with_a_wrong_checksum_is_refused():
    content = io.BytesIO()
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": [0.5, 3.5]}), content, write_page_checksum=True, **plain)
    put("t.parquet", content.getvalue().replace(np.float64(3.5).tobytes(), np.float64(7).tobytes()))
    done = command("pairwise t.parquet")
    assert done.exit_code == 2 and "t.parquet" in done.stderr and "checksum" in done.stderr


def test_a_sparse_file_with_a_bad_index_is_refused():
    np.savez("t.npz", format=b"csc", shape=(3, 1), data=[1.0], indices=[2**30], indptr=[0, 1])
    with pytest.raises(ValueError, match=r"t\.npz: indices"):
        opened("t.npz")


@pytest.mark.parametrize("suffix", ["xlsx", "feather", "parquet", "npz", "npy", "nc", "jsonl"])
def test_a_file_that_is_not_what_its_name_says(suffix):
    done = command(f"pairwise {put(f't.{suffix}', '<html>Not found</html>')}")
    assert done.exit_code == 2 and f"t.{suffix}" in done.stderr
