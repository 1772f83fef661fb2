"""Results on disk: their format, their safety, and resuming after each kind of fault."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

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
from samples import chunked, normal, plans, table
from scipy.spatial.distance import cdist, pdist, squareform

import chunkdist
from chunkdist.containers import coordinates
from chunkdist.prepare import scan
from chunkdist.storage.location import Place

DF = table(normal(60, 3))
MAHALANOBIS = pd.DataFrame(squareform(pdist(DF, "mahalanobis")), DF.index, DF.index)


def run_matrix(data, out, **options):
    return chunkdist.pairwise(data, "mahalanobis", out=out, **options)


def check_matrix(out, **options):
    got = xr.open_zarr(out, **options)["distance"].to_pandas()
    assert_allclose(got.loc[DF.index, DF.index], MAHALANOBIS, rtol=1e-10)


def run_edges(data, out, **options):
    return chunkdist.nearest(data, 1, "mahalanobis", out=out, **options)


def check_edges(out, **options):
    got = pd.read_parquet(out, **options)
    assert got["i"].tolist() == list(range(60))
    expected = MAHALANOBIS.mask(np.eye(60, dtype=bool)).idxmin()
    assert got.set_index("source")["target"].to_dict() == expected.to_dict()


@pytest.fixture(params=["zarr", "parquet"])
def job(request, tmp_path):
    run, check = (run_matrix, check_matrix) if request.param == "zarr" else (run_edges, check_edges)
    return SimpleNamespace(run=run, check=check, out=tmp_path / f"result.{request.param}")


def blocks(folder):
    paths = [*folder.glob("distance/c/*/[0-9]*"), *folder.glob("part-*")]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def assert_unreadable(job, **options):
    with pytest.raises((OSError, ValueError)):
        job.check(job.out, **options)


@pytest.fixture
def disk_fills(monkeypatch):
    """Call it with a number of blocks to let through, and again with None to free the disk."""
    writing, room = Place.writing, [None]

    def failing(place):
        is_block = "/c/" in place.path or "/part-" in place.path
        if is_block and room[0] is not None and next(room[0], None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return writing(place)

    monkeypatch.setattr(Place, "writing", failing)
    return lambda count: room.__setitem__(0, None if count is None else iter(range(count)))


def interrupt(job, data, disk_fills, **options):
    disk_fills(4)
    with pytest.raises(OSError, match="No space"):
        job.run(data, job.out, chunks=10, **options)
    disk_fills(None)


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
    assert (attributes["chunkdist_format"], attributes["metric"]) == (1, "minkowski")
    assert json.loads(attributes["parameters"]).items() >= {"p": 3, "w": [1, 2, 3]}.items()
    DF.dist.outliers(alpha=0.5, out=tmp_path / "o.parquet")
    about = json.loads(
        pq.read_schema(tmp_path / "o.parquet/part-0000000.parquet").metadata[b"chunkdist"]
    )
    assert (about["format"], json.loads(about["parameters"])["alpha"]) == (1, 0.5)
    assert pd.read_parquet(tmp_path / "o.parquet").index.equals(DF.index)


def test_a_job_keeps_its_identity_from_release_to_release(tmp_path):
    # Were these to change, stored results would be refused as another job's.
    pd.DataFrame({"x": [0, 1.5], "y": [2, 3]}, ["a", "b"]).dist.pairwise(
        w=[1, 2], out=tmp_path / "d.zarr"
    )
    assert json.loads((tmp_path / "d.zarr/_chunkdist.json").read_text())["ordered"].startswith(
        "7deddf7d7a6916e9"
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
    monkeypatch.setattr(scan, "GATHERED_LABELS", 10)
    monkeypatch.setattr(coordinates, "LABEL_CHUNK", 25)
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
    job.run(dd.from_pandas(DF, npartitions=7), job.out, memory="9MB", overwrite=True)
    assert blocks(job.out) == before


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


def test_a_function_is_known_by_what_it_does(tmp_path):
    def scaled(by):
        return lambda u, v: by * abs(u[0] - v[0])

    for _ in range(2):
        DF[:4].dist.pairwise(scaled(2), out=tmp_path / "d.zarr")
    with pytest.raises(FileExistsError):
        DF[:4].dist.pairwise(scaled(3), out=tmp_path / "d.zarr")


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


def test_resume_when_a_shuffle_comes_out_in_another_order(job, disk_fills, tmp_path):
    def ordered(seed):
        return shuffled().map_partitions(lambda part: part.sample(frac=1, random_state=seed))

    interrupt(job, ordered(0), disk_fills, scratch=tmp_path / "scratch")
    before = blocks(job.out)
    job.run(ordered(1), job.out, scratch=tmp_path / "scratch")
    job.check(job.out)
    assert len(before.items() & blocks(job.out).items()) >= 2
    assert not os.listdir(tmp_path / "scratch")
    shutil.rmtree(job.out)
    interrupt(job, ordered(0), disk_fills, scratch=tmp_path / "scratch")
    shutil.rmtree(tmp_path / "scratch")  # Without the staged rows, it starts again.
    job.run(ordered(1), job.out, scratch=tmp_path / "scratch")
    job.check(job.out)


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
    while os.path.exists(out + ".hold"):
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


def test_scratch_behind_a_lazy_result_is_private_and_goes_at_exit(tmp_path):
    code = f"""
import os, chunkdist, dask.array as da
lazy = chunkdist.pairwise(da.ones((900, 3), chunks=100), memory="20kB", scratch={str(tmp_path)!r})
(folder,) = os.scandir({str(tmp_path)!r})
assert folder.stat().st_mode & 0o077 == 0 and lazy[0, -1].compute() == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not os.listdir(tmp_path)


def test_object_store_for_input_scratch_and_out(job, s3, disk_fills):
    bucket, options = s3
    dd.from_pandas(DF, npartitions=3).to_parquet(f"{bucket}/in", storage_options=options)
    source = dd.read_parquet(f"{bucket}/in", storage_options=options)
    job.out = f"{bucket}/{job.out.name}"
    remote = {"storage_options": options, "scratch": f"{bucket}/scratch", "memory": "8kB"}
    job.run(source * 2, job.out, **remote, chunks=30)
    interrupt(job, source, disk_fills, overwrite=True, **remote)
    assert_unreadable(job, storage_options=options)
    assert len(job.run(source, job.out, **remote).compute()) == 60
    job.check(job.out, storage_options=options)
    left = Place.of(bucket, options).sizes()
    assert not [name for name in left if "scratch" in name or "chunkdist-work" in name]
    assert b"dummy" not in (Place.of(job.out, options) / "_chunkdist.json").read()


def test_on_an_object_store_a_later_job_stops_an_earlier_one(s3, monkeypatch):
    bucket, options = s3
    out, writing, started = f"{bucket}/contested.zarr", Place.writing, []

    def overtaken(place):
        if "/distance/c/" in place.path and not started:
            started.append(True)
            run_matrix(DF, out, storage_options=options, overwrite=True)
            return writing(place.parent.parent.parent.parent.parent / "elsewhere")
        return writing(place)

    monkeypatch.setattr(Place, "writing", overtaken)
    with pytest.raises(FileExistsError, match="took over"):
        DF.dist.pairwise(out=out, storage_options=options)
    check_matrix(out, storage_options=options)
