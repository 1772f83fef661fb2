"""Logs, the names of tasks, and defaults from dask's configuration."""

import re
import time
from importlib.metadata import version

import dask
import dask.dataframe as dd
import numba
import pytest
from click.testing import CliRunner
from dask.callbacks import Callback
from dask.utils import key_split
from samples import normal, table

import chunkdist
from chunkdist.cli import console, main
from chunkdist.runtime import progress, runner

DF = table(normal(60, 3))


def slow_gap(u, v):
    time.sleep(0.001)
    return abs(u - v).sum()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.05)


def test_a_log_gets_plain_lines_with_the_time_left(impatient, capsys):
    DF[:40].dist.pairwise(slow_gap, other=DF, progress=True, memory="200kB")
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert all(re.fullmatch(r"\w+: \d+% after [\d:]+, ([\d:]+|\?) left", line) for line in lines)
    shares = [int(re.search(r"\d+", line)[0]) for line in lines if line.startswith("Distances")]
    assert shares == sorted(shares) and 3 <= len(shares) <= 12 and shares[-1] == 100


def test_the_command_logs_long_steps_unasked(tmp_path, monkeypatch):
    DF.to_parquet(tmp_path / "t.parquet")
    words = ["nearest", str(tmp_path / "t.parquet"), "-k", "1"]
    monkeypatch.setattr(progress, "QUIET_SECONDS", 999)
    assert "left" not in CliRunner().invoke(main, words).stderr
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert "Result: 100% after" in CliRunner().invoke(main, words).stderr
    assert "left" not in CliRunner().invoke(main, [*words, "--no-progress"]).stderr


def test_compiling_is_told_of_once(capsys):
    compiled = numba.njit(lambda x: x + 1)
    compiled(1)
    with console.telling_of_compiling():
        compiled(2)
        assert not capsys.readouterr().err
        compiled(2.5), compiled(2j)
    assert capsys.readouterr().err.count("Compiling") == 1


def test_tasks_are_named_for_their_verb_and_step(tmp_path):
    names = set()
    with Callback(pretask=lambda key, *rest: names.add(key_split(key))):
        dd.from_pandas(DF, npartitions=3).dist.count_within(
            1, out=tmp_path / "c.parquet", chunks=20
        )
    assert {"count-within-search", "count-within-write-part"} <= names
    assert all(name.startswith(("count-within-", "frompandas")) for name in names)
    lazy = DF.dist.pairwise(chunks=9).data
    assert all(key_split(key).startswith("pairwise-") for key in lazy.dask)


def test_defaults_from_the_configuration(tmp_path, capsys):
    settings = {"memory": "20kB", "scratch": str(tmp_path), "progress": True}
    with dask.config.set(chunkdist=settings):
        lazy = dd.from_pandas(table(normal(900, 3)), npartitions=3).dist.pairwise()
        assert [*tmp_path.iterdir()] and lazy.data.npartitions > 9
        assert "Reading" in capsys.readouterr().err
        assert DF.dist.pairwise(chunks="auto", memory="1GB", progress=False).data.npartitions == 1
        assert not capsys.readouterr().err


def test_version():
    assert chunkdist.__version__ == version("chunkdist")
