"""Text in other layouts than a spreadsheet's, stray quotes, key columns, and long files."""

import warnings
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from files import loaded, opened, stage_in_pieces

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=["one block", "staged blocks"])
def read(request, tmp_path, monkeypatch):
    if request.param == "staged blocks":
        stage_in_pieces(monkeypatch, 1)

    def read(content, name="t.txt", **options):
        (tmp_path / name).write_bytes(content.encode())
        return loaded(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("first", ["1.5,?,7", "?,?,?", "1.5,NA,7", "1.5,,7", "1.5,-999,7"])
def test_a_first_row_with_gaps_is_not_spent_on_names(read, first):
    content, marks = f"{first}\n2.5,4,8\n3.5,5,1\n", ["?", "-999"]
    with pytest.raises(ValueError, match="--no-header"):
        read(content, na_values=marks)
    assert len(read(content, na_values=marks, header=False)) == 3


def test_every_file_has_its_header_checked(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("3,4\n5,6\n")
    with pytest.raises(ValueError, match=r"b\.csv: the header looks like data"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1.5,missing,7\n2.5,4,8\n", "took the line that starts '1.5' for the header"),
        ("x,y\n1,2\n,\n3,4\n", "rows whose cells are all empty"),
        ("3 2\na 0.5 1\nb 2 3\n", "2 of the 3 rows"),
    ],
)
def test_what_may_be_a_lost_row_is_mentioned(read, content, message):
    with pytest.warns(UserWarning, match=message):
        read(content)


def test_a_clean_file_draws_no_remark(read):
    with warnings.catch_warnings(action="error"):
        assert len(read("x,y\n1,2\nNA,NA\n\n3,4\n\n")) == 3


@pytest.mark.parametrize("head", ["", "9 2\n"])
@pytest.mark.parametrize("end", ["\n", " \n", "\r\n"])
def test_word_vectors(read, head, end):
    words = [",", '"We', "NA", "\u00a0", 'left."', '"', "2008", "#", "total"]
    got = read(head + "".join(f"{w} {n}.5 -1e-{n}{end}" for n, w in enumerate(words)), "w.vec")
    assert list(got.index) == words
    assert got.to_numpy().tolist() == [[n + 0.5, float(f"-1e-{n}")] for n in range(9)]


def test_a_header_of_years_is_no_word_vector(read):
    with pytest.raises(ValueError, match="--header"):
        read("site 2020 2021\na 1.5 2\n")
    assert list(read("site 2020 2021\na 1.5 2\n", header=True)) == ["site", "2020", "2021"]


@pytest.mark.parametrize(
    "content",
    [
        '"u" "v"\n"a" 0 NA\n"b" 3 5\n',
        '"u"\t"v"\n"a"\t0\tNA\n"b"\t3\t5\n',
        '"u","v"\n"a",0,NA\n"b",3,5\n',
        '"u";"v"\n"a";0,0;NA\n"b";3;5\n',
        "u\tv\na\t0\tNA\nb\t3\t5\n",
        "    u   v\na   0  NA\nb   3   5\n",
    ],
)
def test_r_s_write_table(read, content):
    expected = pd.DataFrame({"u": [0.0, 3], "v": [np.nan, 5]}, ["a", "b"])
    pd.testing.assert_frame_equal(read(content), expected, check_index_type=False)


def test_r_s_write_table_of_text(read):
    got = read('"u" "v"\n"1" "a  b" "c"\n"2" "d" "e"\n', mixed=True)
    assert got.to_dict() == {"u": {"1": "a  b", "2": "d"}, "v": {"1": "c", "2": "e"}}


@pytest.mark.parametrize(
    "content",
    [
        "x y\n1 2.5\n30 4\n",
        "   x    y \n   1  2.5 \n\n  30    4\n",
        "# x y\n1.0e+00 2.5e+00\n3.0e+01 4.0e+00\n",
        "# Written by a model run\nx y\n1 2.5\n30 4\n",
    ],
)
def test_columns_separated_by_spaces(read, content):
    assert read(content).to_dict("list") == {"x": [1, 30], "y": [2.5, 4]}


def test_spaces_in_cells_separate_nothing(read):
    assert read("name\nAnn Lee\nBo Ek\n", mixed=True)["name"].tolist() == ["Ann Lee", "Bo Ek"]
    assert read("n,x\nplot 1,5\nplot 2,6\n", label="n")["x"].tolist() == [5, 6]


@pytest.mark.parametrize("names", [['"We', "b", 'left."'], ["a", '"', '"'], ["a", '"b', '"c" d']])
def test_stray_quotes_swallow_no_rows(read, names):
    content = "n\tx\n" + "".join(f"{name}\t{x}\n" for x, name in enumerate(names))
    with pytest.raises(ValueError, match=r"line [23]: a quoted cell.*--no-quotes"):
        read(content, label="n")
    assert read(content, label="n", quotes=False)["n"].tolist() == names


def test_quoted_cells(read):
    names = ["a, b\n\n,\nc" * 9, '5" pipe', 'say "hi", ok', "x"] * 5
    content = pd.DataFrame({"x": [None, 1] * 10, "n": names}).to_csv(index=False)
    for form in (content, content.replace(",x\n", ', "x"\n')):
        assert read(form, label="n")["n"].tolist() == names
    with pytest.raises(ValueError, match=f"line {content.count(chr(10)) + 2}: column 'x' has '4o'"):
        read(content + "\n4o,z\n", label="n")
    assert read('n,x\n"a,b\nc",1\n', label="n", quotes=True)["n"].tolist() == ["a,b\nc"]


def test_separators_after_some_rows(read):
    body = "x,y\n" + "1,2,,\n3,\n" * 10
    assert read(body)["x"].tolist() == [1, 3] * 10
    with pytest.raises(ValueError, match="line 23: 4 cells"):
        read(body + "\n5,6,,7\n")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["b", "12", "7"], ["b", "12", "7"]),
        ([f"{2**62 + 1}", "NA", f"{2**62}"], [2**62 + 1, None, 2**62]),
        ([f"{2**63 + 1}", "1", f"{2**63}"], [f"{2**63 + 1}", "1", f"{2**63}"]),
        (["7", "007", "8"], ["7", "007", "8"]),
        (["1", "2", "-2.5"], ["1", "2", "-2.5"]),
        (
            ["2024-01-31", "", "2024-02-01"],
            [pd.Timestamp(2024, 1, 31), None, pd.Timestamp(2024, 2, 1)],
        ),
    ],
)
@pytest.mark.parametrize("options", [{"columns": ["x"]}, {"numeric_only": True}])
def test_keys_are_kept_in_their_own_type(read, cells, expected, options):
    content = "key,x,note\n" + "".join(f"{cell},1,a\n" for cell in [cells[0]] * 20 + cells)
    got = read(content, keys=["key", "only in other"], **options)
    assert list(got) == ["key", "x"]
    assert [None if pd.isna(key) else key for key in got["key"][20:]] == expected


def test_later_rows_overrule_the_first(read):
    got = read("x,n\n" + "1,\n" * 20 + '"0,5",a\n', mixed=True)
    assert got.iloc[-1].tolist() == [0.5, "a"]
    with pytest.raises(ValueError, match="decimal mark"):
        read("x,y\n" + "1,1\n" * 20 + "2.5,1\n" * 20 + '"0,5",1\n')
    with pytest.raises(ValueError, match=r"line 22: column 'x' has '1\.234'.*--decimal"):
        read("x;y\n" + "1;1\n" * 20 + "1.234;1\n")


def test_memory_bounds_blocks_and_what_is_held(tmp_path):
    values = np.random.default_rng(0).normal(size=(20_000, 3))
    pd.DataFrame(values, columns=list("xyz")).to_csv(tmp_path / "t.csv", index=False)
    options = {"memory": "1MB", "scratch": str(tmp_path / "scratch")}
    with ExitStack() as cleanup:
        table = opened(tmp_path / "t.csv", cleanup, **options)
        staged = sum(path.stat().st_size for path in tmp_path.glob("scratch/*/*"))
        assert staged == pytest.approx(values.nbytes, rel=0.05)  # Numbers, not text.
        assert table.npartitions > 10
        np.testing.assert_array_equal(table.compute(), values)


def test_a_first_row_of_words_that_recur_is_not_spent_on_names(read):
    rows = "red,round\nblue,flat\nred,flat\ngreen,round\n"
    with pytest.raises(ValueError, match=r"'red' names a column.*--no-header"):
        read(rows, mixed=True)
    assert len(read(rows, mixed=True, header=False)) == 4
    assert list(read(f"colour,shape\n{rows}", mixed=True)) == ["colour", "shape"]
