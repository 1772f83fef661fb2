"""A job and its store: whether they match, and going on where an earlier run stopped."""

import json
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.prepare.fingerprint import digest
from chunkdist.prepare.inputs import Input
from chunkdist.prepare.loading import Loader
from chunkdist.prepare.scan import gather_labels
from chunkdist.rows import staging as scratch
from chunkdist.storage.store import Identity, Store

STAGED = "staged.json"
LONGEST_RECORD = 10_000  # A parameter with more numbers is recorded by its hash.


def _content(each: Input, any_order: bool) -> list[Any]:
    """An input's values and labels, the same whichever chunks they came in."""
    table, prints, labels = each.table, each.fingerprint, each.label_hash
    assert prints is not None
    rows = [prints.values, labels]
    if any_order:
        rows = [prints.any_order if labels is None else prints.any_order_labelled]
    across = table.samples if table.transposed else table.features
    coords = {name: pd.Index(v.to_numpy().ravel()) for name, v in table.samples.coords.items()}
    shapes = table.down.shape, across.shape
    example = each.stored.no_labels if table.down.index is None else table.down.index
    kind = None if labels is None else [[*map(str, example.names)], example.dtype.kind in "mM"]
    return [rows, kind, table.samples.dims, shapes, across.index, coords, table.transposed]


def identity(job: list[Any], inputs: list[Input]) -> Identity:
    """`job` is all that decides the result besides the inputs."""
    shuffled = [each.table.source.is_shuffled for each in inputs]
    ordered = [_content(each, False) for each in inputs]
    unordered = [_content(each, any_order) for each, any_order in zip(inputs, shuffled)]
    return Identity(digest([job, ordered]), digest([job, unordered]), any(shuffled))


def reload(job: list[Any], loader: Loader, store: Store) -> None:
    """Take up the rows that an earlier run staged, in that run's order; or else stage anew."""
    notes = json.loads(store.recall(STAGED) or "{}")
    restored = {
        each: scratch.restore(notes.get(each.name, []), store.scratch.fs, each.stored)
        for each in loader.inputs
        if not each.table.source.repeatable
    }
    if not restored or not all(restored.values()):
        restored = {}
        store.scratch.remove()
    for each in loader.order:
        if rows := restored.get(each):
            if rows.has_labels:
                loader.adopt(each, rows, gather_labels(rows, loader.runner))
            else:
                loader.adopt(each, rows.labelled(each.table.down.index), each.table.down.index)
        elif not each.stored.in_memory or loader.runner.budget.cluster or each.table.source.is_dask:
            loader.load(each)
    if not restored:
        store.restart_unless(identity(job, loader.inputs))


def note_staged(inputs: list[Input], store: Store) -> None:
    staged = {each.name: scratch.describe(each.stored) for each in inputs}
    store.note(STAGED, json.dumps(staged).encode())


def record(parameters: dict[str, Any]) -> str:
    """Parameters as JSON, to be stored with the result."""
    return json.dumps(
        {
            name: np.asarray(value).tolist() if np.size(value) <= LONGEST_RECORD else digest(value)
            for name, value in parameters.items()
        }
    )
