"""CSV as people save it reads as the clean file does, or is refused with the remedy."""

import bz2
import gzip
import lzma
import stat
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from files import loaded, opened, stage_in_pieces

from chunkdist.cli.readers import text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CLEAN = "id,x,y\nZoë,0.25,1200\n007,-3.5,5\nNA,1234.5,9\n"
SEMICOLONS = CLEAN.replace(",", ";")
EXPECTED = {"id": ["Zoë", "007", "NA"], "x": [0.25, -3.5, 1234.5], "y": [1200, 5, 9]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return loaded(tmp_path / name, **options)

    return read


@pytest.fixture
def small_batches(monkeypatch):
    stage_in_pieces(monkeypatch, 200)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "thousands spaces": CLEAN.replace("1200", "1\u202f200"),
    "other spellings": CLEAN.replace("-3.5", "−35E-1").replace("0.25", "+.25"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "comments": "# exported\n# by someone\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n \n,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_forms_read_alike(read, text):
    assert read(text, label="id").to_dict("list") == EXPECTED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(read, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert read(packed, f"T.CSV.{suffix}", label="id").to_dict("list") == EXPECTED
    with pytest.raises(ValueError, match=r"Cannot read .*cut\.csv"):
        read(packed[:-9], f"cut.csv.{suffix}")


def test_an_encoding_without_a_mark_needs_the_option(read):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode("cp1252"))
    assert read(CLEAN.encode("cp1252"), label="id", encoding="cp1252").to_dict("list") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_known_by_its_mark(read, encoding):
    content = f"\ufeff{CLEAN}".replace(",", "\t").encode(encoding)
    assert read(content, label="id").to_dict("list") == EXPECTED
    assert read(gzip.compress(content), "t.tsv.gz", label="id").to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message", "options", "x"),
    [
        ('x,y\n"1,234",2\n5,6\n', "'1,234'.*--decimal", {"decimal": ","}, [1.234, 5]),
        ('x,y\n"1,234",2.5\n5,6\n', "'1,234'.*--decimal", {"decimal": "."}, [1234, 5]),
        ("x;y\n1.234;2\n5;6\n", "'1.234'.*--decimal", {"decimal": ","}, [1234, 5]),
        ("x;y\n1.234;2,5\n5;6\n", "'1.234'.*--decimal", {"decimal": ","}, [1234, 5]),
        ("x,y\n1,***\n5,6\n", "line 2.*'y'.*--na-values", {"na_values": ["***"]}, [1, 5]),
        ("x,y\n1,4o\n5,6\n", "line 2: column 'y' has '4o'", {"columns": ["x"]}, [1, 5]),
        ("x,y\n1,5%\n5,6%\n", "'5%'", {"text": ["y"]}, [1, 5]),
        ("x,y\n1,true\n5,ture\n", "'ture'", {"text": ["y"]}, [1, 5]),
        ("n,x\na,1\nTotal sales,5\n", "--keep-total", {"keep_total": True}, [1, 5]),
        ("n,x\na,1\nTotal,5\n", "line 3.*--keep-total", {"keep_total": True}, [1, 5]),
        ("a, b, c\nx,y\n1,2\n5,6\n", "--skip-rows", {"skip_rows": 1}, [1, 5]),
    ],
)
def test_doubt_is_refused_until_an_option_settles_it(read, text, message, options, x):
    with pytest.raises(ValueError, match=message):
        read(text, numeric_only=True)
    assert read(text, numeric_only=True, **options)["x"].tolist() == x


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("n,x\na,1\nb,2\nc,3,4\n", "line 4: 3 cells"),
        ("n,x,y\na,1,2\nb,2\nc,3,4\n", "line 3: 2 cells"),
        ('x,n\n1,"a\n2,b\n3,c\n', "line 2: a quoted cell"),
        ("a, m;b, m\n1,5;2,5\n3,5;4,5\n", "'5;2'.*--delimiter"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("x;y\n0,5;1\n2.5;3\n1,5;4\n", "line 3: column 'x' has '2.5'"),
        ("x,y\ncm,kg\n1,2\n3,4\n", "line 2: column 'x' has 'cm'"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, numeric_only=True)


def test_limits(read, monkeypatch, small_batches):
    with pytest.raises(ValueError, match="100,001 columns are over the limit"):
        read("x," * 100_000 + "x\n", delimiter=",")
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 characters"):
        read("x" * 2000)


def test_a_first_row_of_numbers_is_not_taken_for_names(read):
    with pytest.raises(ValueError, match="--no-header"):
        read("1.5,2\n3,4\n")
    assert read("1.5,2\n3,4\n", header=False).to_numpy().tolist() == [[1.5, 2], [3, 4]]
    assert read("2020,2021\n3,4\n", header=True).to_dict("list") == {"2020": [3], "2021": [4]}


def test_an_index_written_by_pandas_is_not_a_feature(read):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 2)), index=[7, 8, 9])
    got = read(frame.to_csv())
    assert list(got.index) == ["7", "8", "9"]
    assert (got.to_numpy() == frame.to_numpy()).all()


def test_types_for_mixed_metrics(read):
    got = read(
        "t,b,d,x\nnone,TRUE,2024-01-31,inf\nNA,,,n/a\nsome,false,2024-02-01T06:00Z,1\n", mixed=True
    )
    assert got["t"].fillna("gap").tolist() == ["none", "gap", "some"]
    assert got["b"].tolist() == [True, pd.NA, False]
    assert got["d"].iloc[2] - got["d"].iloc[0] == pd.Timedelta(hours=30)
    np.testing.assert_equal(got["x"].to_numpy(), [np.inf, np.nan, 1])
    for date in ("01/02/2024", "2024-02-30"):
        with pytest.raises(ValueError, match=date):
            read(f"d,x\n{date},1\n", mixed=True)


def test_numeric_only_says_what_it_leaves_out(read):
    with pytest.warns(UserWarning, match="Left out.*: n, d, e"):
        got = read("n,d,e,x\na,31.01.2024,,1\nb,01.02.2024,,2\n", numeric_only=True)
    assert got.to_dict("list") == {"x": [1, 2]}


def test_names_match_whatever_their_case_or_accents(read):
    got = read("ID,he\u0301,y\na,1,2\n", label="id", columns=["hé"])
    assert got.to_dict("list") == {"id": ["a"], "hé": [1]}
    with pytest.raises(ValueError, match="no column 'z'"):
        read(CLEAN, columns=["z"])


def test_the_last_row_counts_as_much_as_the_first(read, small_batches):
    body = "x;y\n" + "".join(f"{n};1\n" for n in range(1000))
    got = read(body + '0,5;"NA"\n')
    np.testing.assert_equal(got["x"].to_numpy(), [*range(1000), 0.5])
    assert got["y"].isna().sum() == 1
    with pytest.raises(ValueError, match="line 1002: column 'y' has 'l'"):
        read(body + "5;l\n", numeric_only=True)


def test_many_files_in_natural_order(tmp_path):
    (tmp_path / "p10.csv").write_text("y;x\n0;10\n")
    (tmp_path / "p2.csv").write_text("x,y\n2,0\n")
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "p*.csv"):
        assert loaded(source)["x"].tolist() == [2, 10]
    (tmp_path / "p3.csv").write_text("x,z\n2,0\n")
    with pytest.raises(ValueError, match=r"p3\.csv has column 'y'"):
        loaded(tmp_path)


def test_staged_rows_are_private_and_removed(tmp_path, small_batches):
    home = tmp_path / "results [1]"
    source = tmp_path / "t [1].csv"
    source.write_text("x,y\n" + "1,2\n" * 500)
    options = {"out": str(home / "d.zarr")}
    with ExitStack() as cleanup:
        table = opened(source, cleanup, **options)
        (folder,) = home.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        with pytest.raises(FileExistsError, match="Another job"), ExitStack() as second:
            opened(source, second, **options)
        assert table.sum().compute().tolist() == [500, 1000]
    assert not list(home.iterdir())

    folder.mkdir()  # As a killed run leaves it.
    (folder / "99.arrow").touch()
    loaded(source, **options)
    assert not list(home.iterdir())


@pytest.mark.parametrize("text", ["x,y\n-999.0,1\n2,-999\n", "x;y\n-999,00;1\n2;-999\n"])
def test_a_number_that_marks_gaps_does_so_in_any_spelling(read, text):
    assert read(text, na_values=["-999"]).fillna(0).to_numpy().tolist() == [[0, 1], [2, 0]]


def test_a_header_that_lacks_a_name_is_not_skipped_as_a_title(read):
    with pytest.raises(ValueError, match="lacks a name"):
        read("name,colour,\nann,red,big\nbob,blue,small\ncy,red,small\n", mixed=True)


REGIONS = "region,x\nNA,1\nEU,2\n,3\n"


@pytest.mark.parametrize("use", [{"mixed": True}, {"keys": ["region"]}])
def test_na_among_codes_of_two_letters(read, use, recwarn):
    assert read(REGIONS, **use, text=["region"])["region"].dropna().tolist() == ["NA", "EU"]
    assert read(REGIONS, **use, na_values=["NA"])["region"].dropna().tolist() == ["EU"]
    words = read(REGIONS.replace("EU", "Europe"), **use, text=["region"])
    assert words["region"].dropna().tolist() == ["Europe"]
    assert not recwarn
    with pytest.warns(UserWarning, match="'region' has NA among codes.*--text"):
        assert read(REGIONS, **use)["region"].dropna().tolist() == ["EU"]


def test_a_postcode_is_not_silently_a_quantity(read):
    with pytest.warns(UserWarning, match="line 3: column 'zip' has '01067'.*--text"):
        read("zip,x\n80331,0.5\n01067,0\n", mixed=True)


def test_a_header_that_is_one_name_short(read):
    with pytest.raises(ValueError, match="one cell too few for a header"):
        read("x,y\na,1,2\nb,3,4\n")
