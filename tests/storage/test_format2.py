"""What release 0.2.0 stored is returned by the same call, whole and untouched."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from format2_calls import CALLS


@pytest.mark.parametrize("name", CALLS)
def test_the_same_call_returns_it(tmp_path, name):
    old = shutil.copytree(Path(__file__).parent / "format2" / name, tmp_path / name)
    written = {path: path.stat().st_mtime_ns for path in old.rglob("*")}
    found, fresh = (CALLS[name](out).compute() for out in (old, tmp_path / f"new {name}"))
    assert written == {path: path.stat().st_mtime_ns for path in old.rglob("*")}
    is_matrix = name.endswith(".zarr")
    (xr.testing.assert_allclose if is_matrix else pd.testing.assert_frame_equal)(found, fresh)
    assert len(found)
