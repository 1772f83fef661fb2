"""Folders and globs give each file once, and folder names serve as columns."""

import os
from zipfile import ZipFile

import fsspec
import pandas as pd
import pytest
from files import loaded


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes files that each hold their number."""
    monkeypatch.chdir(tmp_path)

    def put(*names):
        for number, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            frame = pd.DataFrame({"x": [number]})
            frame.to_parquet(name) if "parquet" in name else frame.to_csv(name, index=False)

    return put


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("t", [0, 1, 2]),
        ("t/**", [0, 5, 1, 2]),
        ("t/**/*.csv", [0, 5, 1, 2]),
        ("t/*/?.csv", [4, 1, 2]),
        ("t/[^_j]*/*", [2]),
        ("t/jan/.*/*.csv", [3]),
        ("t/[jl]*", [1, 2]),
    ],
)
def test_globs_match_as_the_shell_s_do(put, source, expected):
    put("t/0.csv", "t/jan/a.csv", "far/a.csv", "t/jan/.old/a.csv", "t/_tmp/a.csv", "t/_b.csv")
    os.symlink("../far", "t/linked")
    if source == "t":
        os.symlink("..", "t/jan/up")
    open("t/_SUCCESS", "w").close()
    open("t/~$open.xlsx", "w").close()
    assert sorted(loaded(source)["x"]) == sorted(expected)


def test_what_is_skipped_is_named(put):
    put("t/a.csv", "t/_b.csv", "t/old/c.csv")
    os.symlink("a.csv", "t/latest.csv")
    with pytest.warns(UserWarning) as said:
        assert loaded("t")["x"].tolist() == [0, 2]
        assert sorted(loaded("t/*")["x"]) == [0, 1]
    for skipped in ("_b.csv: its name", "latest.csv: it is the same file", "old: the glob"):
        assert any(skipped in str(each.message) for each in said)


@pytest.mark.parametrize("source", ["t", "t/*/*.csv", "t/**/*.csv"])
def test_what_cannot_be_read_is_an_error(put, monkeypatch, source):
    put("t/open/a.csv", "t/closed/a.csv")
    os.symlink("gone.csv", "t/open/b.csv")
    with pytest.raises(ValueError, match=r"b\.csv"):
        loaded(source)

    def scandir(path, usual=os.scandir):  # Permissions would not stop root.
        if path.endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return usual(path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="closed"):
        patch.setattr(os, "scandir", scandir)
        loaded(source)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    "source", [".", "t", "*/*/*/*.parquet", "t/**/*.parquet", "t/data/y=1", "t/data/*/*.parquet"]
)
@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/a"),
        ("Iceberg", "metadata/1.metadata.json"),
    ],
)
def test_tables_with_superseded_files_are_refused(put, source, name, log):
    put("t/data/y=1/old.parquet", "t/data/y=1/new.parquet", f"t/{log}")
    with pytest.raises(ValueError, match=f"t is a table in {name} format"):
        loaded(source)
    assert len(loaded("t/data/y=1/new.parquet")) == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_folder_names_are_columns_only_when_named(put, suffix):
    folders = [
        "y=9/day=2024-01-31/city=S%C3%A3o",
        "y=__HIVE_DEFAULT_PARTITION__/day=2024-02-01/city=07",
    ]
    put(*(f"t/{folder}/a.{suffix}" for folder in folders))
    assert list(loaded("t")) == ["x"]
    got = loaded("t", columns=["x"], keys=["y", "day"], label="city")
    assert got["y"].tolist() == [9, pd.NA]
    assert got["day"].diff().iloc[1] == pd.Timedelta(days=1)
    assert got["city"].tolist() == ["São", "07"]
    assert loaded("t/y=9", columns=["x", "y"]).to_dict("list") == {"x": [0], "y": [9]}
    put(f"t/stray.{suffix}")
    with pytest.raises(ValueError, match=r"stray.* is in no folder named 'y="):
        loaded("t", keys=["y"])


def test_folders_made_in_a_console(s3, s3_server):
    bucket, storage = s3
    fs, root = fsspec.url_to_fs(bucket, **storage)
    for key in ("t/", "t/y=1/", "t/y=2/", "t/empty/", "t/y=1_$folder$"):
        fs.call_s3("put_object", Bucket=root, Key=key)
    fs.pipe({f"{root}/t/y={n}/a.csv": b"x\n%d\n" % n for n in (1, 2)})
    for source in ("t", "t/", "t/*/*", "t/**/*.csv", "t/y=*"):
        fs.invalidate_cache()
        assert loaded(f"{bucket}/{source}", storage_options=storage)["x"].tolist() == [1, 2]
    fs.invalidate_cache()
    s3_server.refuses = lambda method, url: "prefix=t/y=2" in url
    with pytest.raises(PermissionError):
        loaded(f"{bucket}/t", storage_options=storage)


def test_a_glob_in_an_archive(tmp_path):
    with ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("a.csv", "b.csv", "__MACOSX/._a.csv", "more/c.csv"):
            archive.writestr(name, "x\n1\n")
    assert len(loaded(f"zip://*.csv::{tmp_path}/t.zip")) == 2
    assert len(loaded(f"zip://more::{tmp_path}/t.zip")) == 1
