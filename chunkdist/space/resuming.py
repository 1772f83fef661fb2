"""Going on where an earlier run of a stored job stopped."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import fields, replace

import numpy as np

from chunkdist.rows import staging
from chunkdist.space.identity import identify
from chunkdist.space.inputs import Input
from chunkdist.space.scan import gather_index
from chunkdist.space.space import Space
from chunkdist.stats.moments import Moments
from chunkdist.storage.checksums import DamagedFile
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store

STAGED, STATISTICS = "staged-input", "statistics"


def in_the_earlier_order(space: Space, store: Store, parameters: Mapping[str, object]) -> Space:
    """The space with its rows in the order that the finished blocks were computed from.

    If a shuffle came out differently, its staged rows are taken up; and if those are lost or
    damaged, the job starts again.
    """
    inputs, scratch = space.inputs, space.scratch
    earlier = store.manifest and store.manifest.identity
    in_use = {scratch.folder.name}
    if earlier and earlier.ordered != store.identity.ordered:
        try:
            note = json.loads(store.recall(STAGED) or b"null")
            restored = note and _restored(space, Scratch(store.staged / note["folder"]), note)
            if restored and identify(restored, parameters).ordered == earlier.ordered:
                _remove_staged_but(store, {*in_use, note["folder"]})
                return restored
        except DamagedFile:
            pass
        store.start_again()
    shuffled = {
        each.name: staging.describe(each.source_rows)
        for each in inputs
        if each.table.source.is_shuffled
    }
    if shuffled:
        store.note(STAGED, json.dumps({"folder": scratch.folder.name, "inputs": shuffled}).encode())
    _remove_staged_but(store, in_use)
    return space


def _remove_staged_but(store: Store, names: set[str]) -> None:
    for name in {*store.staged.names()} - names:
        (store.staged / name).remove()


def _restored(space: Space, scratch: Scratch, note: dict) -> Space:
    def restore(each: Input) -> Input:
        if each.name not in note["inputs"] or not each.table.source.is_shuffled:
            return each
        described, axis = note["inputs"][each.name], each.table.source_axis
        rows = staging.restore(described, scratch, each.source_rows)
        index = gather_index(rows, space.sizes, space.runner) if described["labels"] else axis.index
        table = each.table.counted(len(rows), index, axis.is_renumbered)
        return replace(each, table=table, source_rows=rows)

    return replace(space, inputs=[restore(each) for each in space.inputs])


def load_or_fit(store: Store | None, fit: Callable[[], list[Moments]]) -> list[Moments]:
    """The statistics that finished blocks were computed with, down to their last bits."""
    names = [each.name for each in fields(Moments)]
    if store and (saved := store.recall(STATISTICS)):
        arrays = list(np.load(io.BytesIO(saved)).values())
        return [Moments(*arrays[n : n + len(names)]) for n in range(0, len(arrays), len(names))]
    found = fit()
    if store:
        np.savez(
            content := io.BytesIO(), *(getattr(each, name) for each in found for name in names)
        )
        store.note(STATISTICS, content.getvalue())
    return found
