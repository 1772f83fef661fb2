"""Damage is noticed and repaired, other tools can read a result, and format 1 stays readable."""

import errno
import os
import shutil
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from stored import DF, blocks, interrupt

import chunkdist
from chunkdist.rows import labels


def flip(path, at=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * at)] ^= 0x04
    path.write_bytes(content)


DAMAGE = {
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped early": lambda path: flip(path, 0.05),
    "flipped late": lambda path: flip(path, 0.97),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_the_same_call_repairs_any_file_and_keeps_the_rest(job, damage):
    job.run(DF, job.out, chunks=30)
    for file in [path for path in job.out.rglob("*") if path.is_file() and path.name[0] != "_"]:
        damage(file)
        others = {path: stamp for path, stamp in blocks(job.out).items() if path != file}
        job.check_values(job.run(DF, job.out).compute())
        job.check(job.out)
        assert others.items() <= blocks(job.out).items()


def test_a_whole_block_from_elsewhere_is_damage_too(job):
    job.run(DF, job.out, chunks=30)
    first, *_, last = sorted(blocks(job.out))
    shutil.copy(first, last)
    job.run(DF, job.out)
    job.check(job.out)


def test_a_damaged_manifest_is_named_and_nothing_is_touched(job):
    job.run(DF, job.out)
    (manifest,) = job.out.glob("_chunkdist.*")
    manifest.write_bytes(manifest.read_bytes().replace(b"mahalanobis", b"mahalanobiz"))
    before = blocks(job.out)
    with pytest.raises(FileExistsError, match=r"_chunkdist\.\w+ is damaged.*Delete the folder"):
        job.run(DF, job.out, overwrite=True)
    assert blocks(job.out) == before


def test_an_unfinished_job_whose_every_note_is_damaged(job, disk_fills):
    interrupt(job, DF, disk_fills)
    flip(min(blocks(job.out)))
    notes = list(job.out.parent.glob("*-work/*/statistics"))
    assert notes
    for note in notes:
        flip(note, 0.6)
    job.run(DF, job.out)
    job.check(job.out)


@pytest.mark.parametrize("file", ["distance/c/0/0", "id/c/0"])
def test_plain_xarray_notices_damage(tmp_path, file):
    DF.dist.pairwise(out=tmp_path / "d.zarr")
    flip(tmp_path / "d.zarr" / file)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(tmp_path / "d.zarr").load()


def test_plain_pyarrow_can_check_pages(tmp_path):
    DF.dist.nearest(30, out=tmp_path / "n.parquet")
    flip(tmp_path / "n.parquet/part-0000000.parquet", 0.6)
    with pytest.raises(OSError, match="checksum"):
        pd.read_parquet(tmp_path / "n.parquet", page_checksum_verification=True)


def test_a_returned_result_fails_on_a_lost_chunk_of_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "GATHERED_LABELS", 10)
    df = dd.from_pandas(DF, npartitions=2)
    result = df.dist.pairwise(out=tmp_path / "d.zarr")
    (tmp_path / "d.zarr/id_label/c/0").unlink()
    with pytest.raises(OSError, match=r"id_label/c/0 is gone.*repair"):
        result["id_label"].compute()
    assert df.dist.pairwise(out=tmp_path / "d.zarr")["id_label"].values.tolist() == list(DF.index)


def test_files_are_synced_before_they_are_moved_in(job, monkeypatch):
    synced, fsync, replace = set(), os.fsync, os.replace

    def checked(source, target):
        assert os.stat(source).st_ino in synced
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino) or fsync(file))
    monkeypatch.setattr(os, "replace", checked)
    job.run(DF, job.out, chunks=30)
    assert {
        path.stat().st_ino for path in [job.out, *job.out.rglob("*")] if path.is_file()
    } <= synced
    assert {path.parent.stat().st_ino for path in blocks(job.out)} <= synced


def test_a_full_disk_names_the_path_and_the_remedy(job, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=rf"No space is left to write {job.out}.*Free some"):
        job.run(DF, job.out)


@pytest.mark.parametrize("verb", ["nearest", "within", "outliers"])
def test_other_tools_open_a_table_by_its_path(tmp_path, verb):
    out, arguments = tmp_path / "t.parquet", {"nearest": [2], "within": [0.3], "outliers": []}[verb]
    expected = getattr(DF.dist, verb)(*arguments)["distance"]
    getattr(DF.dist, verb)(*arguments, out=out, chunks=7)
    readers = [pd.read_parquet, lambda path: dd.read_parquet(path).compute(), pl.read_parquet]
    for table in [*(read(out) for read in readers), duckdb.read_parquet(str(out)).df()]:
        assert_allclose(table["distance"].to_numpy(), expected)


class TestFormatOne:
    """`format1` holds what release 0.1.0 stored for this table."""

    TABLE = pd.DataFrame(
        {"x": [0, 1, 5, 2, 9, 4.0], "y": [3, 1, 4, 1, 5, 9.0]}, pd.Index(list("abcdef"), name="id")
    )

    @pytest.fixture
    def old(self, tmp_path):
        return shutil.copytree(Path(__file__).parent / "format1", tmp_path / "old")

    def test_it_is_refused_with_a_way_to_read_it_and_stays_whole(self, old):
        df = self.TABLE
        with pytest.raises(FileExistsError, match=r"format 1.*xarray\.open_zarr.*overwrite=True"):
            df.dist.pairwise("cityblock", out=old / "matrix.zarr")
        with pytest.raises(FileExistsError, match=r"format 1.*pandas\.read_parquet"):
            df.dist.nearest(2, out=old / "nearest.parquet")
        assert len(os.listdir(old)) == 3
        matrix = xr.open_zarr(old / "matrix.zarr")["distance"]
        assert_allclose(matrix, cdist(df, df, "cityblock"))
        assert matrix["id_other"].values.tolist() == list("abcdef")
        assert pd.read_parquet(old / "nearest.parquet").to_dict() == df.dist.nearest(2).to_dict()
        assert_allclose(
            pd.read_parquet(old / "outliers.parquet")["p_value"], df.dist.outliers()["p_value"]
        )

    def test_overwrite_replaces_it(self, old):
        assert chunkdist.pairwise(np.eye(2), out=old / "matrix.zarr", overwrite=True).shape == (
            2,
            2,
        )
        chunkdist.nearest(np.eye(2), 1, out=old / "nearest.parquet", overwrite=True)
        assert pl.read_parquet(old / "nearest.parquet").height == 2
        assert not (old / "matrix.zarr/id").exists()
