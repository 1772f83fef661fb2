"""The commands, in this process."""

import io
import json

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from files import stage_in_pieces
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from chunkdist.cli import main, output
from chunkdist.metrics import REGISTRY

VALUES = np.random.default_rng(0).normal(size=(12, 3))
DISTANCES = cdist(VALUES, VALUES)
NAMES = [f"{n:03}" for n in range(12)]
FRAME = pd.DataFrame(VALUES, pd.Index(NAMES, name="id"), list("xyz"))


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv")
    FRAME.to_parquet("t.parquet")
    np.save("t.npy", VALUES)


def run(line, *more, status=0, **options):
    result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False, **options)
    assert result.exit_code == status, result.stderr
    return result


def table(line, *more):
    text = dict.fromkeys(["id", "source", "target"], str)
    return pd.read_csv(io.StringIO(run(line, *more).stdout), dtype=text)


@pytest.mark.parametrize("source", ["t.csv --label id", "t.parquet", "t.npy"])
def test_pairwise(source):
    got = table(f"pairwise {source} --chunks 5")
    labels = [*map(str, range(12))] if source == "t.npy" else NAMES
    assert list(got.columns[1:]) == list(got.iloc[:, 0].astype(str)) == labels
    assert_allclose(got.iloc[:, 1:], DISTANCES, rtol=1e-12)


@pytest.mark.parametrize("source", ["t.csv --label id", "t.npy"])
def test_nearest(source):
    got = table(f"nearest {source} -k 2 --metric cosine_similarity --chunks 5")
    cosines = cdist(VALUES, VALUES, "cosine")
    j = cosines.argsort()[:, 1:3].ravel()
    assert list(got.columns[-4:]) == ["i", "j", "similarity", "rank"]
    assert list(got["j"]) == list(j)
    assert list(got["rank"]) == [1, 2] * 12
    assert_allclose(got["similarity"], 1 - cosines[got["i"], j])
    if source != "t.npy":
        assert list(got.columns[:2]) == ["source", "target"]
        assert list(got["target"]) == [NAMES[n] for n in j]


def test_within():
    got = table("within t.parquet --threshold 1.5")
    assert set(zip(got["i"], got["j"])) == set(zip(*np.triu(DISTANCES <= 1.5, 1).nonzero()))
    assert run("within t.npy --threshold 0").stdout == "i,j,distance\n"


def test_outliers():
    got = table("outliers t.csv --label id --alpha 0.5")
    centre = VALUES.mean(axis=0, keepdims=True)
    expected = cdist(VALUES, centre, "mahalanobis", VI=np.linalg.inv(np.cov(VALUES.T)))
    assert list(got["id"]) == NAMES
    assert_allclose(got["distance"], expected[:, 0])
    assert list(got["outlier"]) == list(got["p_value"] < 0.5)


def test_parameters_and_a_second_input():
    FRAME[["y", "x"]][:2].to_csv("other.csv", index=False)
    line = "pairwise t.csv --label id --columns x,y --other other.csv --metric minkowski -p 3 --w"
    expected = cdist(VALUES[:, :2], VALUES[:2, :2], "minkowski", p=3, w=[1, 2])
    for weights in ("1,2", '{"y": 2, "x": 1}'):
        assert_allclose(table(line, weights).iloc[:, 1:], expected)


def test_between_columns():
    got = table("pairwise t.parquet --between columns --metric pearson")
    assert list(got.iloc[:, 0]) == list(got.columns[1:]) == list("xyz")
    assert_allclose(got.iloc[:, 1:], FRAME.corr())


def test_gower_on_csv(tmp_path):
    (tmp_path / "m.csv").write_text(
        "t,b,d,x\na,true,2024-01-01,0\nb,true,2024-01-02,\na,,2024-01-05,2\n"
    )
    got = table("pairwise m.csv --metric gower").iloc[:, 1:].to_numpy()
    assert_allclose(got[np.triu_indices(3, 1)], [1.25 / 3, 2 / 3, 1.75 / 2])


def test_embeddings():
    pd.DataFrame({"id": NAMES, "vector": list(VALUES)}).to_parquet("e.parquet")
    assert_allclose(table("pairwise e.parquet --label id").iloc[:, 1:], DISTANCES)


def test_a_grid():
    coords = {"lat": [10, 20, 30], "lon": [0.5, 1.5, 2.5, 3.5]}
    xr.DataArray(VALUES.reshape(3, 4, 3), coords, ("lat", "lon", "time"), "sst").to_netcdf("g.nc")
    got = table("pairwise g.nc --dim time")
    assert list(got.columns[:4]) == ["lat", "lon", "10 0.5", "10 1.5"]
    assert_allclose(got.iloc[:, 2:], DISTANCES)
    got = table("nearest g.nc --dim time -k 1")
    j = DISTANCES.argsort()[:, 1]
    assert list(got["j"]) == list(j)
    assert list(got["lat_other"]) == list(got["lat"][j])
    assert list(table("outliers g.nc --dim time")) == [*coords, "distance", "p_value", "outlier"]
    assert len(table("within g.nc --dim time --threshold 99")) == 66
    stations = {"owner": ("station", [7, 7, 8, 8]), "height": ("station", [1, 2, 3, 4])}
    xr.DataArray(VALUES[:4], stations, ("station", "time"), "sst").to_netcdf("s.nc")
    got = table("nearest s.nc --dim time -k 1 --by owner")
    assert got[["owner", "height", "height_other"]].to_numpy().T.tolist() == [
        [7, 7, 8, 8], [1, 2, 3, 4], [2, 1, 4, 3],
    ]  # fmt: skip


def test_rows_with_gaps_are_counted(tmp_path):
    (tmp_path / "g.csv").write_text("x,y\n1,2\nNA,3\n4,6\n")
    result = run("nearest g.csv -k 1")
    assert [line[-9:] for line in result.stdout.splitlines()[1:]] == ["0,2,5.0,1", "2,0,5.0,1"]
    warning, summary = result.stderr.splitlines()
    assert "1 " in warning and "Warning" not in warning
    assert summary.startswith("nearest: 3 rows (1 with gaps) of 2 features;")


def test_no_label_becomes_a_formula():
    labels = ["=1+1", "+A1", "-2+3", " @SUM(1)", "\t=1", "a\r=1", "a;=1", "-5", "b"]
    pd.DataFrame({"x": range(9)}, pd.Index(labels, name="=id")).to_parquet("f.parquet")
    safe = [f"'{label}" for label in labels[:5]] + labels[5:]
    got = pd.read_csv(io.BytesIO(run("pairwise f.parquet").stdout_bytes), index_col=0)
    assert [got.index.name, *got.index] == ["'=id", *safe]
    assert list(got.columns) == safe
    assert list(table("nearest f.parquet -k 1")["source"]) == safe
    assert list(table("outliers f.parquet").iloc[:, 0]) == safe


@pytest.mark.parametrize("verb", ["pairwise", "nearest -k 3", "within --threshold 99"])
def test_too_much_for_standard_output(monkeypatch, verb):
    monkeypatch.setattr(output, "MAX_CELLS", 100)
    result = run(f"{verb} t.parquet", status=2)
    assert "--out" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pairwise absent.csv", "absent.csv"),
        ("pairwise t.csv --format parquet", "t.csv"),
        ("pairwise t.csv --metric cosin", "'cosine'"),
        ("pairwise t.parquet --columns x,w", "--columns names 'w'"),
        ("pairwise t.csv --text id", "--numeric-only"),
        ("pairwise t.csv --encoding klingon", "klingon"),
        ("pairwise t.npy --out t.csv", ".zarr"),
        ("pairwise t.npy --memory lots", "lots"),
        ("nearest t.npy -k 12", "--k 12"),
        ("pairwise t.npy --workers 1 --scheduler tcp://127.0.0.1:1", "not both"),
    ],
)
def test_refusals(line, cause):
    assert cause in run(line, status=2).stderr


def test_stored_results(tmp_path):
    assert "result in d.zarr" in run("pairwise t.csv --label id --out d.zarr").stderr
    assert "12 rows" in run("pairwise t.csv --label id --out d.zarr").stderr
    assert_allclose(xr.open_zarr("d.zarr")["distance"], DISTANCES)
    assert "--overwrite" in run("pairwise t.npy --metric l1 --out d.zarr", status=2).stderr
    run("pairwise t.npy --metric l1 --out d.zarr --overwrite")
    assert_allclose(xr.open_zarr("d.zarr")["distance"], cdist(VALUES, VALUES, "cityblock"))


def test_staged_csv_on_an_object_store(s3, monkeypatch):
    bucket, storage = s3
    stage_in_pieces(monkeypatch, 20)
    fs, root = fsspec.url_to_fs(f"{bucket}/cli", **storage)
    fs.put("t.csv", f"{root}/t.csv")
    line = f"nearest {bucket}/cli/t.csv --label id -k 1 --out {bucket}/cli/n.parquet"
    run(line, env={"CHUNKDIST_STORAGE_OPTIONS": json.dumps(storage)})
    fs.invalidate_cache()
    got = pd.read_parquet(f"{bucket}/cli/n.parquet", storage_options=storage)
    assert list(got["j"]) == list(DISTANCES.argsort()[:, 1])
    assert sorted(fs.ls(root)) == [f"{root}/n.parquet", f"{root}/t.csv"]


def test_messages_hold_no_credentials():
    secret = ["--storage-options", '{"password": "open sesame"}', "--traceback"]
    result = run("pairwise", "memory://me:hunter2@host/t.csv?sig=abc123", *secret, status=2)
    assert "hunter2" not in result.stderr and "abc123" not in result.stderr
    assert "sesame" not in run("pairwise t.csv --label", "open sesame", *secret, status=2).stderr
    assert "sesame" not in run("pairwise t.csv --storage-options", "{sesame", status=2).stderr


def test_metrics_lists_the_registry():
    lines = {line.split()[0]: line for line in run("metrics").stdout.splitlines()[1:]}
    assert list(lines) == list(REGISTRY)
    assert "similarity" in lines["pearson"]
    assert "p,w" in lines["minkowski"] and REGISTRY["minkowski"].formula in lines["minkowski"]


@pytest.mark.parametrize("label", ["--label id", ""])
def test_long_integer_labels_beside_a_null(label):
    ids = pd.array([2**60 + 1, 2**60 + 2, None], "Int64")
    frame = pd.DataFrame({"id": ids, "x": [0.0, 1, 5]})
    (frame if label else frame.set_index("id")).to_parquet("i.parquet")
    expected = [str(ids[0]), str(ids[1])]
    assert list(table(f"nearest i.parquet -k 1 {label}")["source"][:2]) == expected
    assert list(table(f"pairwise i.parquet {label}").columns[1:3]) == expected
    assert list(table(f"outliers i.parquet {label}")["id"][:2]) == expected


def test_no_quotes(tmp_path):
    (tmp_path / "q.csv").write_text('id,x\n"a,0\nb",2\n')
    assert list(table("nearest q.csv -k 1 --label id --no-quotes")["source"]) == ['"a', 'b"']


@pytest.mark.parametrize(
    ("line", "advised", "lacking"),
    [
        ("outliers t.csv --text id", "--numeric-only", "gower"),
        ("outliers few.csv", "more rows", "shrinkage"),
        ("outliers few.csv --robust", "rows", "False"),
        ("pairwise t.npy -p 3", "--p", "="),
    ],
)
def test_messages_advise_only_this_command_s_options(line, advised, lacking):
    FRAME[:4].to_csv("few.csv", index=False)
    message = run(line, status=2).stderr
    assert advised in message and lacking not in message


PLACES = FRAME.assign(g=["a", "b"] * 6, day=pd.date_range("2020-01-01", periods=12), w=range(12))


@pytest.mark.parametrize("source", ["k.csv --label id", "k.parquet"])
def test_keys_and_summaries(source):
    PLACES.to_csv("k.csv")
    PLACES.to_parquet("k.parquet")
    own, options = f"{source} --columns x,y,z", {"columns": list("xyz")}
    expected = PLACES.dist.nearest(2, by="g", exclude={"day": "2D"}, threshold=2, **options)
    found = table(f"nearest {own} -k 2 --by g --exclude day=2D --threshold 2")
    assert found["target"].tolist() == expected["target"].tolist()
    for line, column in {
        "count-within --threshold 2 --weights w": PLACES.dist.count_within(
            2, weights="w", **options
        ),
        "clusters --threshold 1 --min-samples 2": FRAME.dist.clusters(1, min_samples=2),
        "silhouette --labels g": PLACES.dist.silhouette("g", **options),
        "outliers --by g --explain": PLACES.dist.outliers(by="g", **options)["distance"],
    }.items():
        found = table(line, *own.split())
        assert found["id"].tolist() == NAMES
        assert_allclose(found[column.name], column)


def test_summaries_and_p_values_of_an_array():
    assert table("count-within t.npy --threshold 99")["count"].tolist() == [11] * 12
    found = table("nearest t.npy -k 1 --metric pearson --absolute --p-values")
    assert list(found) == ["i", "j", "similarity", "rank", "p_value"]


def test_the_other_input_may_have_its_own_label():
    FRAME.rename_axis("shop").to_csv("o.csv")
    found = table("nearest t.csv -k 1 --label id --other o.csv --other-label shop")
    assert found["target"].tolist() == NAMES


def test_long_integer_keys_stay_apart_beside_a_gap(tmp_path):
    (tmp_path / "k.csv").write_text(f"k,x\n{2**60},0\n{2**60 + 1},1\n,2\n{2**60},3\n")
    assert table("within k.csv --threshold 9 --by k")[["i", "j"]].values.tolist() == [[0, 3]]
