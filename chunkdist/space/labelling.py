"""Labels that were given one by one, as ``label=`` or ``other_label=``."""

from dataclasses import fields, replace
from typing import Any

import pandas as pd

from chunkdist.containers.frames import FrameTable
from chunkdist.containers.keys import Key, as_frame
from chunkdist.containers.table import Table
from chunkdist.rows.labels import is_row_number
from chunkdist.space.inputs import Input
from chunkdist.space.request import Request


def with_given_labels(request: Request, inputs: list[Input]) -> list[Input]:
    """The inputs with those labels. An array then gives a DataFrame's results, which have room."""
    inputs = [
        each if given is None else _labelled(each, option, given)
        for each, option, given in zip(inputs, ("label", "other_label"), request.labels)
    ]
    table = inputs[0].table
    if type(table) is Table and any(e.table.is_relabelled or e.table.included for e in inputs):
        as_frames = FrameTable(**{each.name: getattr(table, each.name) for each in fields(table)})
        inputs[0] = replace(inputs[0], table=as_frames)
    return inputs


def _labelled(each: Input, option: str, given: Any) -> Input:
    table, given = each.table, given.compute() if hasattr(given, "compute") else given
    if table.source.is_shuffled:
        raise ValueError(
            f"{option}= gives labels by position, and after a shuffle, merge or sort the rows have "
            "no fixed order. Make it a column of the DataFrame."
        )
    frame = as_frame(option, given)
    # They are matched with the rows as a key's values would be.
    own_index = frame.index if isinstance(given, pd.Series | pd.DataFrame) else None
    positions = Key(option, [], [], [], [], pd.RangeIndex(len(frame)).to_numpy(), index=own_index)
    frame = frame.infer_objects().take(positions.in_order_of(table.samples.index, len(each.rows)))
    if frame.shape[1] > 1:
        labels = pd.MultiIndex.from_frame(frame)
    else:
        labels = pd.Index(frame.iloc[:, 0], tupleize_cols=False).rename(
            getattr(given, "name", None)
        )
    rows = each.source_rows if table.is_transposed else each.source_rows.with_labels(None)
    # A Series that only counts its rows goes by position, and not by the new labels.
    keys = {
        role: replace(key, index=None) if is_row_number(key.index) else key
        for role, key in table.keys.items()
    }
    table = replace(table, keys=keys) if table.samples.index is None else table
    return replace(each, table=table.with_labels(labels), source_rows=rows)
