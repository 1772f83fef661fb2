"""NetCDF as models and agencies write it."""

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from files import opened
from numpy.testing import assert_allclose

from chunkdist.cli import main

NAN = np.nan


def write(path, values, attributes=(), times=None, **time):
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"time": len(values), "ends": 2}
        file.create_variable("v", ("time",), data=values).attrs.update(attributes)
        times = np.arange(len(values)) if times is None else times
        file.create_variable("bounds", ("time", "ends"), data=np.zeros((len(values), 2)))
        time = {"units": "days since 2000-01-01", "bounds": "bounds", **time}
        file.create_variable("time", ("time",), data=times).attrs.update(time)
    return path


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        (np.float32([1, 9.969209968386869e36]), {}, [1, NAN]),
        (np.float64([-9, 9.969209968386869e36]), {"missing_value": -9.0}, [NAN, NAN]),
        (np.int16([4, -32767]), {"scale_factor": 0.5}, [2, NAN]),
        (np.int16([-32767, -9]), {"_FillValue": np.int16(-9)}, [-32767, NAN]),
        (np.int32([2**30 + 1, -(2**31) + 1]), {}, [2**30 + 1, NAN]),
        (np.uint8([1, 255]), {}, [1, 255]),
        (np.float32([-1, 0, 0.1, 1]), {"valid_range": [0, 0.1]}, [NAN, 0, np.float32(0.1), NAN]),
        (np.int16([-1, 5]), {"valid_min": 0}, [NAN, 5]),
        (np.int16([-1, 5]), {"valid_max": 0}, [-1, NAN]),
        (np.int16([8, 12]), {"scale_factor": 0.5, "valid_range": np.int16([0, 10])}, [4, NAN]),
        (np.int16([12, 22]), {"scale_factor": 0.5, "valid_range": [0.0, 10.0]}, [6, NAN]),
        (np.int8([-7, -2]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}, [249, NAN]),
        (np.float32([1, 200]), {"valid_range": "0, 100"}, [1, NAN]),
    ],
)
def test_cells_that_are_no_measurements(tmp_path, values, attributes, expected):
    got = opened(write(tmp_path / "t.nc", values, attributes))
    assert got.chunks
    assert_allclose(got, expected, rtol=0)


def test_long_integers_stay_integers(tmp_path):
    assert opened(write(tmp_path / "t.nc", np.array([2**60 + 1]))).values.tolist() == [2**60 + 1]


@pytest.mark.parametrize(
    ("units", "calendar", "times", "last"),
    [
        ("days since 2000-01-01", "noleap", [0, 59], "2000-03-01"),
        ("days since 2000-01-01", "360_day", [0, 59], "2000-02-30"),
        ("days since 0001-01-01", "proleptic_gregorian", [0, 365], "0002-01-01"),
        ("months since 1980-01-01", "standard", [0, 13], "1981-02-01"),
        ("months since 1980-01-31", "standard", [0, 1], "1980-02-29"),
        ("months since 1960-01-01", "360", [-0.5, 1.5], "1960-02-16"),
        ("years since 1990-07-01 00:00", "noleap", [0, 3], "1993-07-01"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_times(tmp_path, units, calendar, times, last):
    path = write(tmp_path / "t.nc", np.ones(2), times=times, units=units, calendar=calendar)
    assert str(opened(path).indexes["time"][-1]).startswith(last)


@pytest.mark.parametrize("out", [[], ["--out", "d.zarr"], ["--out", "d.parquet"]])
def test_a_model_s_dates_label_a_result(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    times = xr.date_range("2000-02-29", periods=3, calendar="360_day", use_cftime=True)
    xr.DataArray(np.eye(3), {"time": times}, ("time", "site"), "v").to_netcdf("t.nc")
    verb = ["nearest", "-k", "1"] if "d.parquet" in out else ["pairwise"]
    result = CliRunner().invoke(main, [*verb, "t.nc", "--dim", "site", *out])
    assert result.exit_code == 0, result.stderr
    stored = {
        "d.zarr": lambda: xr.open_zarr("d.zarr").indexes["time"],
        "d.parquet": lambda: pd.read_parquet("d.parquet")["source"],
    }
    shown = " ".join(map(str, stored[out[1]]())) if out else result.stdout
    assert "2000-02-30" in shown


def test_refusals_advise_no_keyword_of_xarray_s(tmp_path):
    with pytest.raises(ValueError, match="'days since 2000-13-45'") as refusal:
        opened(write(tmp_path / "t.nc", np.ones(2), units="days since 2000-13-45"))
    assert "decode_times" not in str(refusal.value)
    (tmp_path / "page.nc").write_text("<html>")
    with pytest.raises(ValueError, match="not NetCDF"):
        opened(tmp_path / "page.nc")


@pytest.mark.parametrize("times", [[0, 1], [3, 4], [2.5, 5]])
def test_files_that_overlap_are_refused(tmp_path, times):
    write(tmp_path / "a.nc", np.ones(2), times=[0, 1])
    write(tmp_path / "b.nc", np.ones(2), times=[0, 1], units="days since 2000-01-03")
    assert len(opened(tmp_path)) == 4
    write(tmp_path / "c.nc", np.zeros(2), times=times)
    with pytest.raises(ValueError, match="do not overlap"):
        opened(tmp_path)


def test_a_run_that_goes_on_to_2300(tmp_path):
    for name, days in [("a", [60000.5, 60001.5]), ("b", [164000.5, 164000.625])]:
        write(tmp_path / f"{name}.nc", np.ones(2), times=days, units="days since 1850-01-01")
    assert list(opened(tmp_path).indexes["time"].year) == [2014, 2014, 2299, 2299]


def test_labels_and_keys_come_with_the_variable(tmp_path):
    ids = ("site", [2**60 + 1, -1, 2**60 + 2], {"_FillValue": -1})
    variables = {"v": (("site", "t"), np.eye(3)), "id": ids, "region": ("site", ["a", "b", "a"])}
    xr.Dataset(variables).to_netcdf(tmp_path / "t.nc")
    got = opened(tmp_path / "t.nc", label="id", keys=["region"])
    assert got["id"].values[[0, 2]].tolist() == [str(2**60 + 1), str(2**60 + 2)]
    assert got["region"].values.tolist() == ["a", "b", "a"]
    line = ["nearest", str(tmp_path / "t.nc"), "-k", "1", "--label", "id", "--variable", "v"]
    assert f"{2**60 + 2},{2**60 + 1}," in CliRunner().invoke(main, line).stdout


def test_an_amount_since_some_event_is_no_date(tmp_path):
    raw = xr.Dataset({"rain": ("x", [1.5, 2], {"units": "mm since start of run"})})
    raw.to_netcdf(tmp_path / "t.nc", engine="h5netcdf")
    assert opened(tmp_path / "t.nc").values.tolist() == [1.5, 2]
