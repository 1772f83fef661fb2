"""Binary formats open lazily, with the right values."""

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from files import opened
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import mmwrite

from chunkdist.cli.readers import arrays, parquet

VALUES = np.arange(60.0).reshape(20, 3) ** 1.5


@pytest.mark.parametrize(
    "values", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">f4"), VALUES.astype("u1")]
)
def test_npy_layouts(tmp_path, monkeypatch, values):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 50)
    np.save(tmp_path / "2.npy", values[:7])
    np.save(tmp_path / "10.npy", np.array(values[7:], order="K"))
    got = opened(tmp_path)
    assert got.npartitions >= 2
    assert_array_equal(got, values)


def test_npy_refusals(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="object"):
        opened(tmp_path / "pickle.npy")
    np.save(tmp_path / "cut.npy", VALUES)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-8])
    with pytest.raises(ValueError, match="cut off"):
        opened(tmp_path / "cut.npy")


def test_parquet_in_natural_order(tmp_path):
    folder = tmp_path / "parts [1]"
    folder.mkdir()
    for n in (10, 2, 1):
        pd.DataFrame({"x": [n], "v": [[n, 0.5]]}).to_parquet(folder / f"part{n}.parquet")
    (folder / "_SUCCESS").touch()
    got = opened(folder).compute()
    assert got["x"].tolist() == [1, 2, 10]
    assert list(got["v"].iloc[2]) == [10, 0.5]


def test_parquet_files_must_agree(tmp_path):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [0.5], "y": [2]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="'y'"):
        opened(tmp_path).compute()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", ["d.nc", "d.zarr"])
def test_variables_are_decoded_and_chosen(tmp_path, name):
    values = np.array([[0.5, np.nan], [1.5, 2]])
    dataset = xr.Dataset({"a": (("site", "t"), values), "b": (("site", "t"), -values)})
    packed = {"a": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99}}
    save = dataset.to_netcdf if name == "d.nc" else dataset.to_zarr
    save(tmp_path / name, encoding=packed)
    got = opened(tmp_path / name, variable=["a"])
    assert got.chunks
    assert_array_equal(got, values)
    assert list(opened(tmp_path / name, variable=["a", "b"])) == ["a", "b"]
    for variable in (None, ["c"]):
        with pytest.raises(ValueError, match=r"--variable.*\['a', 'b'\]"):
            opened(tmp_path / name, variable=variable)
    if name == "d.zarr":
        with pytest.raises(ValueError, match="decoding"):
            opened(tmp_path / name / "a")


def test_netcdf_files_join_on_their_coordinates(tmp_path):
    array = xr.DataArray(VALUES, {"t": range(20)}, ("t", "site"), name="v")
    array[:5].to_netcdf(tmp_path / "a.nc")
    array[5:].to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_equal(opened(tmp_path / "*.nc").compute(), array)


def test_plain_zarr(tmp_path):
    zarr.save_array(tmp_path / "array", VALUES)
    zarr.save_group(str(tmp_path / "group.zarr"), v=VALUES, w=-VALUES)
    assert_array_equal(opened(tmp_path / "array")[:], VALUES)
    assert_array_equal(opened(tmp_path / "group.zarr", variable=["w"])[:], -VALUES)


def test_unknown_input(tmp_path):
    with pytest.raises(FileNotFoundError, match="No files"):
        opened(tmp_path / "*.csv")
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        opened(tmp_path / "absent.csv")
    (tmp_path / "t.ods").write_text("x\n1\n")
    with pytest.raises(ValueError, match="--format"):
        opened(tmp_path / "t.ods")
    assert opened(tmp_path / "t.ods", format="csv").compute()["x"].tolist() == [1]
    (tmp_path / "t.csv").touch()
    with pytest.raises(ValueError, match="several kinds"):
        opened(tmp_path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_every_format_by_url(tmp_path, s3):
    bucket, storage = s3
    frame = pd.DataFrame(VALUES, columns=list("abc"))
    dataset = xr.Dataset({"v": (("site", "t"), VALUES)})
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", VALUES)
    dataset.to_netcdf(tmp_path / "t.nc")
    dataset.to_zarr(tmp_path / "t.zarr")
    zarr.save_array(tmp_path / "plain.zarr", VALUES)
    fs, root = fsspec.url_to_fs(f"{bucket}/formats", **storage)
    fs.put(f"{tmp_path}/", root, recursive=True)
    for path in tmp_path.iterdir():
        got = opened(f"{bucket}/formats/{path.name}", storage_options=storage)
        assert_array_equal(np.asarray(got), VALUES, err_msg=path.name)


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1, 21), pd.RangeIndex(20, name="id"), pd.Index([*"ab"] * 10, name="id")]
)
def test_parquet_labels_survive_splitting(tmp_path, monkeypatch, index):
    monkeypatch.setattr(parquet, "PARTITION_BYTES", 1)
    frame = pd.DataFrame(VALUES, index, list("abc"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=7)
    got = opened(tmp_path / "t.parquet", columns=["a", "c"])
    assert got.npartitions == 3
    pd.testing.assert_frame_equal(got.compute(), frame[["a", "c"]], check_index_type=False)


def test_parquet_keeps_keys_and_every_digit(tmp_path):
    day = pd.Timestamp(2024, 1, 31)
    for name, ids in [("a", [2**60 + 1, 2**60 + 2]), ("b", [None, 2**60 + 3])]:
        columns = {"id": ids, "x": [0.0, 1], "day": [day.date()] * 2, "unused": ["a", "b"]}
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    got = opened(tmp_path, columns=["x"], keys=["id", "day"]).compute()
    assert list(got) == ["id", "x", "day"]
    assert got["id"].tolist() == [2**60 + 1, 2**60 + 2, pd.NA, 2**60 + 3]
    assert got["day"].tolist() == [day] * 4


@pytest.mark.parametrize("suffix", ["npz", "mtx", "mtx.gz"])
@pytest.mark.parametrize("kind", [sparse.csc_matrix, sparse.coo_array])
def test_sparse_files(tmp_path, suffix, kind):
    values = np.array([[0, 1.5, 0], [1.5, 0, 0], [0, 0, 4], [0, 0, 0]])
    for name, rows in [("2", values[:3]), ("10", values[3:])]:  # Symmetric, then empty.
        with fsspec.open(tmp_path / f"{name}.{suffix}", "wb", compression="infer") as file:
            (sparse.save_npz if suffix == "npz" else mmwrite)(file, kind(rows))
    got = opened(tmp_path)
    assert isinstance(got, sparse.csr_array)
    assert_array_equal(got.toarray(), values)
    whole = (tmp_path / f"2.{suffix}").read_bytes()
    (tmp_path / f"2.{suffix}").write_bytes(whole[: whole.rfind(b"\n3") + 1 or -20])
    with pytest.raises(ValueError, match=rf"2\.{suffix}"):
        opened(tmp_path)


def test_sparse_refusals(tmp_path):
    np.savez(tmp_path / "dense.npz", VALUES)
    with pytest.raises(ValueError, match=r"dense array as \.npy"):
        opened(tmp_path / "dense.npz")
    mmwrite(tmp_path / "complex.mtx", sparse.coo_array(VALUES * 1j))
    with pytest.raises(ValueError, match="complex128"):
        opened(tmp_path / "complex.mtx")
    (tmp_path / "page.mtx").write_text("<html>\n" * 9999)
    with pytest.raises(ValueError, match=r"page\.mtx"):
        opened(tmp_path / "page.mtx")
