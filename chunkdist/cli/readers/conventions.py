"""The CF conventions, with those that xarray leaves out: default fills, valid ranges, months."""

import re
import warnings
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.extras import require

# What NetCDF stores in a cell that was never written. Bytes have no such value.
DEFAULT_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
CALENDARS = {"360": "360_day", "365": "365_day", "366": "366_day"}
TIME_UNITS = re.compile(
    r"\s*(((nano|micro|milli|m)?sec(ond)?|min(ute)?|hour|hr|day|week|month|(common_)?year)s?|[mnu]?s|[hd])"
    r" since\s+[-+]?\d",
    re.IGNORECASE,
)
MONTHS = re.compile(r"\s*(month|year)s? since (.+)", re.IGNORECASE)


def decode(raw: xr.Dataset, options: ReadOptions, is_netcdf: bool) -> xr.Dataset:
    """A dataset that was opened with ``decode_cf=False``, decoded. Keys become coordinates."""
    dataset = xr.decode_cf(raw, decode_times=False, decode_timedelta=False, decode_coords="all")
    # Bounds are never used, and their times often cannot be read.
    bounds = [each.encoding.pop("bounds", None) for each in dataset.variables.values()]
    dataset = dataset.drop_vars(filter(None, bounds), errors="ignore")
    keys: set[Any] = {options.label, *options.keys} & dataset.variables.keys()
    dataset = dataset.set_coords(keys - {*(options.variable or ())})
    for name in keys & dataset.coords.keys():
        dataset[name] = _with_every_digit(raw.variables[name], dataset.variables[name])
    wanted: set[Any] = set(options.variable or dataset.data_vars)
    for name in wanted & dataset.data_vars.keys():
        if raw[name].dtype.kind in "iuf":
            dataset[name] = _masked(raw.variables[name], dataset.variables[name], is_netcdf)
    # xarray remarks on the type that it chose for dates, and advises keywords of its own.
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        for name in [
            each for each in dataset.variables if each in dataset.coords or each in wanted
        ]:
            dataset[name] = _with_dates(str(name), dataset.variables[name])
    return dataset


def _is_packed(raw: xr.Variable) -> bool:
    return "scale_factor" in raw.attrs or "add_offset" in raw.attrs


def _with_every_digit(raw: xr.Variable, decoded: xr.Variable) -> xr.Variable:
    """Long integers that have a fill value as text, since xarray would make floats of them."""
    was_converted = raw.dtype.kind in "iu" and decoded.dtype.kind == "f" and not _is_packed(raw)
    if not was_converted or TIME_UNITS.match(str(raw.attrs.get("units"))):
        return decoded
    is_gap, values = decoded.isnull().values, raw.values
    if not is_gap.any():
        return xr.Variable(raw.dims, values)
    digits = np.ma.masked_array(values.astype(str), is_gap).tolist()
    is_rounded = (abs(decoded) >= 2**53).any()
    return xr.Variable(raw.dims, np.array(digits, object)) if is_rounded else decoded


def _masked(raw: xr.Variable, decoded: xr.Variable, is_netcdf: bool) -> xr.Variable:
    invalid = []
    fill = DEFAULT_FILLS.get(raw.dtype.str[1:])
    if is_netcdf and fill and not {"_FillValue", "_Unsigned"} & raw.attrs.keys():
        invalid.append(raw == raw.dtype.type(fill))
    limits = raw.attrs.get("valid_range", [raw.attrs.get("valid_min"), raw.attrs.get("valid_max")])
    if isinstance(limits, str):
        limits = re.findall(r"[^\s,;()\[\]]+", limits)
    for limit, is_beyond in zip(np.ravel(limits), (np.less, np.greater)):
        if limit is not None:
            invalid.append(is_beyond(*_comparable(raw, decoded, limit)))
    if not invalid:
        return decoded
    is_invalid = reduce(np.logical_or, invalid)
    if decoded.dtype.kind != "f":  # Floats would round long integers, so only gaps call for them.
        if not is_invalid.any():
            return decoded
        decoded = decoded.astype(float)
    return decoded.copy(data=decoded.where(~is_invalid).data)


def _comparable(raw: xr.Variable, decoded: xr.Variable, limit: Any) -> tuple[xr.Variable, Any]:
    """The values in a limit's units: as stored, unless it is a float and they are packed."""
    limit = np.asarray(float(limit) if isinstance(limit, str) else limit)
    if raw.dtype.kind == "f":
        return raw, limit.astype(raw.dtype)
    if limit.dtype.kind == "f" and _is_packed(raw):
        return decoded, limit
    if str(raw.attrs.get("_Unsigned")).lower() == "true":
        unsigned = f"u{raw.dtype.itemsize}"
        return raw.astype(unsigned), limit.astype(unsigned)
    return raw, limit


def _with_dates(name: str, variable: xr.Variable) -> xr.Variable:
    units = str(variable.attrs.get("units", ""))
    if not TIME_UNITS.match(units):  # Such as "mm since start of run".
        return variable
    calendar = str(variable.attrs.get("calendar", "standard")).lower()
    calendar = CALENDARS.get(calendar, calendar)
    times = variable.to_base_variable().copy(deep=False)
    times.attrs["calendar"] = calendar
    try:
        if months := MONTHS.match(units):
            times.attrs["units"] = days = f"days since {months[2]}"
            counts = times.values.astype(float) * (12 if months[1].lower() == "year" else 1)
            times = times.copy(data=_months_as_days(counts, days, calendar))
        # Nanoseconds end in 2262, and a later file of the same run would get another type.
        return xr.coders.CFDatetimeCoder(time_unit="us").decode(times, name)
    except (ValueError, OverflowError) as error:
        require("cftime", "netcdf")
        raise ValueError(
            f"{name} has the units {units!r} in the calendar {calendar!r}, which give no dates. "
            "Correct these attributes."
        ) from error


def _months_as_days(months: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Months as days: month 1 since 1 January is 1 February, and month 1.5 is half way on."""
    cftime = require("cftime", "netcdf")
    origin = cftime.num2date(0, units, calendar)
    whole = range(int(np.nanmin(months)) - 1, int(np.nanmax(months)) + 2)
    firsts = [
        origin.replace(year=origin.year + years, month=month + 1, day=1)
        for years, month in (divmod(origin.month - 1 + n, 12) for n in whole)
    ]
    starts = [first.replace(day=min(origin.day, first.daysinmonth)) for first in firsts]
    return np.interp(months, whole, cftime.date2num(starts, units, calendar))
