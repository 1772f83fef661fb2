"""Results on disk: their format, their safety, and resuming after each kind of fault."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import chunked, normal, plans
from scipy.spatial.distance import cdist
from stored import DF, assert_unreadable, blocks, interrupt

import chunkdist
from chunkdist.rows import labels
from chunkdist.runtime.sizes import Sizes


@settings(max_examples=15)
@given(st.data(), st.booleans(), plans)
def test_any_container_to_disk(tmp_path_factory, data, is_self, plan):
    folder, x, y = tmp_path_factory.mktemp("out"), normal(37, 3), normal(20, 3, 1)
    own, other = data.draw(chunked(x)), None if is_self else data.draw(chunked(y))
    expected = cdist(x, x if is_self else y)
    assert_allclose(chunkdist.pairwise(own, other=other, out=folder / "d.zarr", **plan), expected)
    edges = chunkdist.within(own, 1, other=other, out=folder / "w.parquet", **plan).compute()
    assert_allclose(edges["distance"], expected[edges["i"], edges["j"]])
    assert len(edges) == (np.triu(expected <= 1, 1) if is_self else expected <= 1).sum()
    scores = chunkdist.outliers(own, out=folder / "o.parquet", **plan).compute()
    assert_allclose(scores["distance"], chunkdist.outliers(x)["distance"])
    assert sorted(os.listdir(folder)) == ["d.zarr", "o.parquet", "w.parquet"]


def test_what_is_recorded(tmp_path):
    DF.dist.pairwise("minkowski", p=3, w=[1, 2, 3], out=tmp_path / "d.zarr")
    attributes = xr.open_zarr(tmp_path / "d.zarr")["distance"].attrs
    assert (attributes["chunkdist_format"], attributes["metric"]) == (2, "minkowski")
    assert json.loads(attributes["parameters"]).items() >= {"p": 3, "w": [1, 2, 3]}.items()
    DF.dist.outliers(alpha=0.5, out=tmp_path / "o.parquet")
    about = json.loads(
        pq.read_schema(tmp_path / "o.parquet/part-0000000.parquet").metadata[b"chunkdist"]
    )
    assert (about["format"], json.loads(about["parameters"])["alpha"]) == (2, 0.5)
    assert pd.read_parquet(tmp_path / "o.parquet").index.equals(DF.index)


def test_a_job_keeps_its_identity_from_release_to_release(tmp_path):
    # Were these to change, stored results would be refused as another job's.
    pd.DataFrame({"x": [0, 1.5], "y": [2, 3]}, ["a", "b"]).dist.pairwise(
        w=[1, 2], out=tmp_path / "d.zarr"
    )
    assert (
        json.loads((tmp_path / "d.zarr/_chunkdist.json").read_text())["identity"]["ordered"]
        == "289c54f58763bacead962c324aecee94"
    )


LABELS = {
    "categorical": (pd.CategoricalIndex(list("aba")), list("aba")),
    "nullable": (pd.Index([1, 2, 3], "Int64"), [1, 2, 3]),
    "zoned": (
        pd.date_range("2020", periods=3, tz="Asia/Tokyo"),
        pd.date_range("2019-12-31 15:00", periods=3),
    ),
    "period": (pd.period_range("2020-01", periods=3, freq="M"), ["2020-01", "2020-02", "2020-03"]),
    "interval": (pd.interval_range(0, 3), ["(0, 1]", "(1, 2]", "(2, 3]"]),
    "mixed": (pd.Index([1, "b", None]), ["1", "b", ""]),
}


@pytest.mark.parametrize(("index", "expected"), LABELS.values(), ids=LABELS)
def test_awkward_labels(tmp_path, index, expected):
    df = pd.DataFrame({"x": [0, 1, 5]}, index.rename("a/b"))
    got = df.dist.pairwise(out=tmp_path / "d.zarr")
    assert got["a_b_other"].to_index().tolist() == list(expected)
    edges = df.dist.within(1, out=tmp_path / "w.parquet", chunks=1).compute()
    assert edges[["i", "j"]].to_numpy().tolist() == [[0, 1]]
    assert len(pd.read_parquet(tmp_path / "w.parquet")) == 1


def test_multiindex_and_grid_labels(tmp_path):
    df = DF.set_axis(pd.MultiIndex.from_product([list("abc"), range(20)], names=["g", "n"]))
    got = df.dist.pairwise(out=tmp_path / "d.zarr")
    assert (got["g_other"][21], got["n"][21]) == ("b", 1)
    field = xr.DataArray(
        DF.to_numpy().reshape(3, 20, 3), {"g": list("abc"), "n": range(20), "f": [1, 2, 3]}
    )
    stored = field.dist.pairwise(dim="f", out=tmp_path / "g.zarr", chunks=7)
    assert_allclose(stored.sel(g="b", n=1).values.ravel(), got[21])
    edges = field.dist.nearest(1, dim="f", out=tmp_path / "n.parquet").compute()
    assert edges.iloc[21][["source_g", "source_n"]].tolist() == ["b", 1]


def test_labels_too_many_to_gather(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "GATHERED_LABELS", 10)
    monkeypatch.setattr(Sizes, "labels_block", lambda *arguments: 25)
    lazy = dd.from_pandas(DF, npartitions=4)
    got = lazy.dist.pairwise(other=DF[:2], memory="4kB")
    assert "id" not in got.indexes
    assert got["id"].values.tolist() == DF.index.tolist()
    stored = lazy.dist.pairwise(out=tmp_path / "d.zarr", memory="4kB")
    assert stored["id_label_other"].chunks
    assert stored["id_label_other"].values.tolist() == DF.index.tolist()
    with pytest.raises(ValueError, match="too many to align"):
        lazy.dist.pairwise(between="columns", other=DF[::-1])


def test_a_finished_result_is_returned_untouched(job):
    job.run(DF, job.out, chunks=10)
    before = blocks(job.out)
    job.run(dd.from_pandas(DF, npartitions=7), job.out, memory="9MB")
    assert blocks(job.out) == before


def test_overwrite_computes_a_finished_result_again_and_resumes_an_unfinished_one(job, disk_fills):
    interrupt(job, DF, disk_fills)
    unfinished = blocks(job.out)
    job.run(DF, job.out, overwrite=True)
    finished = blocks(job.out)
    assert unfinished and unfinished.items() <= finished.items()
    job.run(DF, job.out, overwrite=True, chunks=10)
    assert not finished.items() & blocks(job.out).items()
    job.check(job.out)
    with pytest.raises(TypeError, match="overwrite='no'"):
        job.run(DF * 2, job.out, overwrite="no")


@pytest.mark.parametrize("finished", [False, True])
def test_another_job_is_refused(job, disk_fills, finished):
    job.run(DF, job.out) if finished else interrupt(job, DF, disk_fills)
    before, changed = blocks(job.out), DF.copy()
    changed.iloc[-1, -1] += 1e-12
    others = [changed, DF[::-1], DF.rename(index=str.upper), DF.rename(columns=str.upper)]
    for data, options in [*((each, {}) for each in others), (DF, {"dtype": "float32"})]:
        with pytest.raises(FileExistsError, match="overwrite=True"):
            job.run(data, job.out, **options)
    assert blocks(job.out) == before


def test_what_is_not_ours_is_never_touched(job):
    job.out.write_text("mine")
    with pytest.raises(FileExistsError, match="not a chunkdist result"):
        job.run(DF, job.out, overwrite=True)
    assert job.out.read_text() == "mine"
    job.out.unlink()
    job.run(DF, job.out)
    (job.out / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        job.run(DF * 2, job.out, overwrite=True)
    assert os.listdir(job.out.parent) == [job.out.name]


def test_overwrite_keeps_the_old_result_until_the_new_is_whole(job, disk_fills):
    job.run(DF, job.out)
    interrupt(job, DF[:50], disk_fills, overwrite=True)
    job.check(job.out)
    job.run(DF, job.out)
    kept = set(blocks(job.out.parent / f"{job.out.name}.chunkdist-work/new").values())
    assert len(job.run(DF[:50], job.out, overwrite=True)) == 50
    assert len(kept & set(blocks(job.out).values())) >= 2
    assert os.listdir(job.out.parent) == [job.out.name]


def shuffled():
    return dd.from_pandas(DF, npartitions=9).shuffle("f1", npartitions=3)


@pytest.mark.parametrize(
    "source", [lambda: DF, lambda: dd.from_pandas(DF, npartitions=4), shuffled]
)
def test_resume_after_a_full_disk_with_another_budget(job, disk_fills, source):
    interrupt(job, source(), disk_fills, memory="8kB")
    assert_unreadable(job)
    before = blocks(job.out)
    job.run(source(), job.out, memory="1GB")
    job.check(job.out)
    assert len(before.items() & blocks(job.out).items()) >= 2
    assert os.listdir(job.out.parent) == [job.out.name]


def in_chance_order(part):
    return part.sample(frac=1, random_state=int(os.environ["CHANCE"]))


@pytest.mark.parametrize("staged", ["kept", "deleted", "zeroed"])
def test_resume_when_a_shuffle_comes_out_in_another_order(
    job, disk_fills, tmp_path, monkeypatch, staged
):
    data, scratch = shuffled().map_partitions(in_chance_order, meta=DF[:0]), tmp_path / "scratch"
    monkeypatch.setenv("CHANCE", "0")
    interrupt(job, data, disk_fills, scratch=scratch)
    before = blocks(job.out)
    if staged == "deleted":
        shutil.rmtree(scratch)
    for file in scratch.glob("*/*/*") if staged == "zeroed" else ():
        if not file.read_bytes().startswith(b"PAR1"):
            file.write_bytes(bytes(file.stat().st_size))
    monkeypatch.setenv("CHANCE", "1")
    job.run(data, job.out, scratch=scratch)
    job.check(job.out)
    assert bool(before.items() & blocks(job.out).items()) == (staged == "kept")
    assert not os.listdir(scratch)


def test_recovery_from_an_interrupted_swap(job, monkeypatch):
    job.run(DF * DF, job.out)
    rename = os.rename

    def dying(source, target):
        if os.path.basename(source) == "new":
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", dying)
        job.run(DF, job.out, overwrite=True)
    assert not job.out.exists()
    finished = set(blocks(job.out.with_name(f"{job.out.name}.chunkdist-work") / "new").values())
    job.run(DF, job.out)
    job.check(job.out)
    assert set(blocks(job.out).values()) == finished
    assert os.listdir(job.out.parent) == [job.out.name]


@pytest.mark.parametrize("finished", [False, True])
def test_a_truncated_block_is_computed_again(job, disk_fills, finished):
    job.run(DF, job.out, chunks=10) if finished else interrupt(job, DF, disk_fills)
    os.truncate(min(blocks(job.out)), 100)
    job.run(DF, job.out)
    job.check(job.out)


def test_too_little_disk_is_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match="PiB of disk space"):
        chunkdist.pairwise(da.zeros((20_000_000, 1)), out=tmp_path / "d.zarr")
    assert not os.listdir(tmp_path)


def test_a_folder_with_brackets_in_its_name(job, tmp_path):
    out = tmp_path / "run [1]" / job.out.name
    job.run(DF * 2, out)
    assert len(job.run(DF[:50], out, overwrite=True).compute()) == 50


SLOW_JOB = """
import glob, os, signal, sys, time, chunkdist, dask, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
def slow(u, v):
    # Once enough blocks are stored, it waits for the test.
    while os.path.exists(out + ".hold") and os.path.exists(out):
        stored = glob.glob(out + "/distance/c/*/*") + glob.glob(out + "/part-*")
        if len(stored) < int(os.environ["BLOCKS"]):
            break
        time.sleep(0.01)
    return abs(u[0] - v[0])
x, out = np.arange(48.0)[:, None] ** 2, sys.argv[1]
dask.config.set(num_workers=2)
if out.endswith("zarr"):
    chunkdist.pairwise(x, slow, out=out, chunks=6)
else:
    chunkdist.nearest(x, 1, slow, out=out, chunks=2)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_killed_and_interrupted_at_several_points(job):
    command, hold = [sys.executable, "-c", SLOW_JOB, job.out], Path(f"{job.out}.hold")
    for stop, at in [(signal.SIGKILL, 0), (signal.SIGINT, 3), (signal.SIGKILL, 10)]:
        hold.touch()
        environment = os.environ | {"BLOCKS": str(at)}
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment)
        while process.poll() is None and not (job.out.exists() and len(blocks(job.out)) >= at):
            time.sleep(0.005)
        try:
            with pytest.raises(FileExistsError, match="Another job is writing"):
                job.run(DF, job.out, overwrite=True)
        finally:
            process.send_signal(stop)
            hold.unlink()
        assert process.wait() != 0
        if at:
            assert_unreadable(job)
    before = blocks(job.out)
    subprocess.run(command, check=True)
    # A block whose mirror image is missing is written again, at most one for each thread.
    assert len(before.items() - blocks(job.out).items()) <= 2
    squares = np.arange(48.0) ** 2
    if job.out.suffix == ".zarr":
        assert_allclose(xr.open_zarr(job.out)["distance"], abs(squares - squares[:, None]))
    else:
        assert_allclose(pd.read_parquet(job.out)["distance"], [1, *np.diff(squares)])
