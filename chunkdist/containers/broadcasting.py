"""Two xarray objects whose rows go together: aligned and broadcast, as ``xr.corr`` does it."""

from collections.abc import Hashable
from dataclasses import replace

import xarray as xr

from chunkdist.containers.grids import named_dims, with_label
from chunkdist.containers.matching import joint_labels
from chunkdist.containers.selection import Selection, as_list
from chunkdist.containers.types import Xarray


def matched(data: Xarray, other: Xarray, selection: Selection) -> tuple[Xarray, Xarray]:
    for dim in selection.leading_dims:  # Groups go together by label.
        own, theirs = data.indexes.get(dim), other.indexes.get(dim)
        if own is not None and theirs is not None and joint_labels(own, theirs, False) is not None:
            other = other.reindex({dim: own})
    if not (selection.row_by_row or selection.between_columns):
        return data, other
    data = with_label(data, selection)
    other = with_label(other, replace(selection, may_be_for_other=True))
    if selection.columns is not None:  # Other variables may bring dimensions of their own.
        data, other = (_only_columns(each, as_list(selection.columns)) for each in (data, other))
    named = named_dims(data, selection)
    if not named and isinstance(data, xr.DataArray) and data.ndim == 2:
        named = [data.dims[-1]]
    rest = [dim for dim in data.dims if dim not in named]
    feature_dims = rest if selection.between_columns else named
    for dim in data.dims:
        # Features are put in order later, and need help only where one side lacks some.
        is_needed = selection.omit if dim in feature_dims else selection.row_by_row
        if is_needed and dim in data.indexes and dim in other.indexes:
            labels = joint_labels(data.indexes[dim], other.indexes[dim], selection.omit)
            if labels is not None:
                data, other = data.reindex({dim: labels}), other.reindex({dim: labels})
    if selection.row_by_row and set(feature_dims) <= set(other.dims):
        return _broadcast(data, other, feature_dims)
    return data, other


def _only_columns(data: Xarray, names: list[Hashable]) -> Xarray:
    return data[names] if isinstance(data, xr.Dataset) and set(names) <= set(data) else data


def _broadcast(data: Xarray, other: Xarray, feature_dims: list[Hashable]) -> tuple[Xarray, Xarray]:
    own, theirs = (
        {d: n for d, n in x.sizes.items() if d not in feature_dims} for x in (data, other)
    )
    if own.keys() == theirs.keys():
        return data, other
    if unequal := [dim for dim in own if theirs.get(dim, own[dim]) != own[dim]]:
        raise ValueError(f"paired needs equal lengths along {unequal[0]!r}. Align the two first.")
    wide_data, wide_other = xr.broadcast(data, other, exclude=feature_dims)
    order = [*dict.fromkeys([*own, *theirs]), *feature_dims]
    return wide_data.transpose(*order), wide_other.transpose(*order)
