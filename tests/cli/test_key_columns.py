"""How the command reads the columns that --by and --exclude name."""

import io

import pandas as pd
import pytest
from click.testing import CliRunner

from chunkdist.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return CliRunner().invoke(main, words.split())

    return run


def pairs(done):
    assert done.exit_code == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))[["i", "j"]].to_numpy().tolist()


def test_keys_stay_as_typed(run):
    versions = "version,x\n1.1,0\n1.10,1\n1.1,5\n1.10,7\n"
    assert pairs(run("within t.csv --threshold 9 --by version", t=versions)) == [[0, 2], [1, 3]]
    assert len(pairs(run("within t.csv --threshold 9 --by version=0.01"))) == 6


def test_keys_match_across_files_that_type_them_differently(run):
    search = "within a.csv --threshold 9 --by key --other"
    assert pairs(run(f"{search} b.csv", a="key,x\n7,0\n", b="key,x\n007,0\n7,0\n")) == [[0, 1]]
    pd.DataFrame({"key": [2.0, 1.5], "x": 0}).to_parquet("b.parquet")
    assert pairs(run(f"{search} b.parquet", a="key,x\n1.50,0\n")) == [[0, 1]]


@pytest.mark.parametrize(
    "spelling",
    ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y", "%d %B %Y %I:%M %p"],
)
def test_dates_that_cannot_be_mistaken(run, spelling):
    days = pd.to_datetime(["2024-01-05", "2024-01-06", "2024-03-01"]).strftime(spelling)
    text = pd.DataFrame({"day": days, "x": [0, 1, 5]}).to_csv(index=False)
    assert pairs(run("nearest t.csv -k 1 --exclude day=30D", t=text)) == [[0, 2], [1, 2], [2, 1]]
    assert pairs(run("nearest t.csv -k 1 --by day=30D")) == [[0, 1], [1, 0]]


@pytest.mark.parametrize("day", ["01/05/2024", "2024/13/01", "31 Feb 2024"])
def test_other_dates_are_refused(run, day):
    done = run("nearest t.csv -k 1 --exclude day=30D", t=f"day,x\n{day},0\n{day},1\n")
    assert done.exit_code == 2 and "'day'" in done.stderr
