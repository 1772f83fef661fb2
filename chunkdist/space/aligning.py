"""Bring two inputs, or an input and a fitted metric, to the same features and labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from chunkdist.containers.features import Column, only_list
from chunkdist.containers.matching import joint_labels, positions_of
from chunkdist.containers.table import Table, matching
from chunkdist.kernels.haversine import place_names
from chunkdist.loops.numerics import FLOAT32, FLOAT64
from chunkdist.rows.labels import is_row_number
from chunkdist.rows.rows import Rows
from chunkdist.runtime.tasks import Call
from chunkdist.space.fingerprint import fingerprint
from chunkdist.space.inputs import Input
from chunkdist.space.loading import Loader
from chunkdist.space.request import Request


def feature_names(request: Request, tables: list[Table]) -> pd.Index | None:
    """The fitted metric's, or else those of the first input that has names."""
    candidates = [
        request.fit and request.fit.settings.given_features[0],
        *(t.features.index for t in tables),
    ]
    return next((names for names in candidates if names is not None), None)


def _orders(request: Request, tables: list[Table]) -> list[np.ndarray | None]:
    """For each table, where the job's features stand in it; None if they are in their places."""
    settings = request.fit.settings if request.fit else None
    names, size = settings.given_features if settings else (None, tables[0].features.size)
    orders = []
    for table, name, to in zip(tables, request.names, ("the fitted metric", "data")):
        own = table.features
        orders.append(
            None if names is None or own.index is None else matching(own.index, names, name, to)
        )
        if own.size != size:
            raise ValueError(
                f"{name} has {own.size} features and {to} has {size}. Give both the same ones."
            )
        names = own.index if names is None else names
    return orders


def _with_place_names(table: Table, names: pd.Index | None) -> Table:
    """The table with its latitude and longitude called what they are called in `names`."""
    own = table.features.index
    if own is None or names is None or len(own) != 2 or own.equals(names):
        return table
    old, new = place_names(own.tolist()), place_names(names.tolist())
    if old is None or new is None:
        return table
    renamed = pd.Index(new if own[0] == old[0] else new[::-1], tupleize_cols=False)
    return replace(table, features=replace(table.features, index=renamed))


def _with_list_named_like(table: Table, theirs: Column | None) -> Table:
    """The table with its sole list column called what the other side's is called."""
    own = only_list(table.encoding)
    if own is None or theirs is None or own.name == theirs.name:
        return table
    names = pd.Index(replace(own, name=theirs.name).names)
    return replace(table, features=replace(table.features, index=names))


def with_columns_in_order(request: Request, tables: list[Table]) -> list[Table]:
    """The tables with their features in one order, where those are the sources' columns."""
    first_list = only_list(request.fit.encoding if request.fit else tables[0].encoding)
    tables = [_with_list_named_like(table, first_list) for table in tables]
    if (
        request.selection.row_by_row
        and request.selection.omit
        and all(t.source.is_local for t in tables)
    ):
        own, theirs = (table.features.index for table in tables)
        if (
            own is not None
            and theirs is not None
            and (names := joint_labels(own, theirs, omit=True)) is not None
        ):
            tables = [
                _reindexed(table, table.source.rows().read(), features=names) for table in tables
            ]
    if request.metric.family.columns == "places":
        tables = [_with_place_names(table, feature_names(request, tables)) for table in tables]
    orders = _orders(request, tables)
    return [t if order is None else t.with_columns_in(order) for t, order in zip(tables, orders)]


def with_source_rows_in_order(request: Request, inputs: list[Input], loader: Loader) -> list[Input]:
    """The inputs with their features in one order, where those are the sources' rows."""
    _refuse_two_unlabelled_shuffles(inputs)
    indexes = [each.table.features.index for each in inputs]
    if len(inputs) == 2 and indexes[0] is not None and indexes[1] is not None:
        if (labels := joint_labels(indexes[0], indexes[1], request.selection.omit)) is not None:
            inputs = [_reloaded(each, loader, features=labels) for each in inputs]
    elif len(inputs) == 2:
        _require_same_unseen_labels(inputs, loader)
    orders = _orders(request, [each.table for each in inputs])
    return [
        each
        if order is None
        else _reloaded(each, loader, features=each.table.features.index[order])  # type: ignore[index]
        for each, order in zip(inputs, orders)
    ]


def with_samples_matched(request: Request, inputs: list[Input], loader: Loader) -> list[Input]:
    """The inputs with matching rows. Labels too many to gather are compared block by block."""
    _refuse_two_unlabelled_shuffles(inputs)
    own, theirs = (each.table.samples for each in inputs)
    if len(own.dims) > 1 and len(theirs.dims) > 1 and own.shape != theirs.shape:
        raise ValueError(
            f"paired needs equal grids, not {own.shape} and {theirs.shape}. Align them."
        )
    if own.index is not None and theirs.index is not None:
        if (labels := joint_labels(own.index, theirs.index, request.selection.omit)) is not None:
            return [_reloaded(each, loader, samples=labels) for each in inputs]
    elif own.size != theirs.size:
        raise ValueError(
            f"paired needs equal lengths, but data has {own.size:,} rows and other has "
            f"{theirs.size:,}. For each row against each, use pairwise."
        )
    return inputs


def _refuse_two_unlabelled_shuffles(inputs: list[Input]) -> None:
    if len(inputs) == 2 and all(
        each.table.source.is_shuffled and is_row_number(each.table.source_axis.index)
        for each in inputs
    ):
        raise ValueError(
            "data and other both come out of a shuffle, merge or sort, which may order them "
            "differently, and have no labels to match rows by. Take both from one DataFrame "
            "after calling persist() on it."
        )


def _too_many_to_align(name: str) -> ValueError:
    return ValueError(
        f"The rows of data and other are not labelled alike, in the same order, and those of "
        f"{name} are too many to align. Give both the same index, and sort by it."
    )


def _require_same_unseen_labels(inputs: list[Input], loader: Loader) -> None:
    if all(
        each.source_rows.label_type or each.table.source_axis.index is not None for each in inputs
    ):
        own, theirs = (fingerprint(each, loader.runner, values=False).labels for each in inputs)
        if own != theirs:
            raise _too_many_to_align(inputs[1].name)


def _reloaded(
    each: Input, loader: Loader, samples: pd.Index | None = None, features: pd.Index | None = None
) -> Input:
    table = each.table
    own, wanted = (
        (table.features.index, features) if samples is None else (table.samples.index, samples)
    )
    if own is wanted or (own is not None and own.equals(wanted)):
        return each
    is_small = each.rows.nbytes <= loader.runner.budget.max_resident_bytes
    if not (table.source.is_local or is_small) or len(table.features.dims) > 1:
        raise _too_many_to_align(each.name)
    read = Call(Rows.read, each.rows.with_labels(None).deferred())
    values = each.runner(loader.runner).run([read], "Aligning")[0]
    return loader.load(each.name, _reindexed(table, values, samples, features))


def _reindexed(
    table: Table,
    values: np.ndarray,
    samples: pd.Index | None = None,
    features: pd.Index | None = None,
) -> Table:
    """The table in memory, with these labels on one axis. A label that it lacked has gaps."""
    axis, old, labels = (
        (1, table.features, features) if samples is None else (0, table.samples, samples)
    )
    assert labels is not None and old.index is not None
    at = positions_of(labels, old.index)
    values = values.take(at, axis)
    if (at < 0).any():
        if table.bits:
            raise ValueError("Bits have no gaps, so both inputs need the same labels. Align them.")
        values.swapaxes(0, axis)[at < 0] = np.nan
    new, nominal = old.with_labels(labels), table.nominal
    table = replace(table.in_memory(values), is_chunked=table.is_chunked)
    if not axis:
        return replace(table, samples=new)
    types = [FLOAT32 if table.is_float32 else FLOAT64]
    nominal = None if nominal is None else nominal[at] & (at >= 0)
    return replace(table, features=new, types=types, nominal=nominal)
