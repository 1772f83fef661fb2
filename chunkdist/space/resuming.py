"""Going on where an earlier run of a stored job stopped."""

import io
import json
from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from chunkdist.rows import staging
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.space.inputs import Input
from chunkdist.space.scan import gather_index
from chunkdist.stats.moments import Moments
from chunkdist.storage.checksums import DamagedFile
from chunkdist.storage.manifest import Identity
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store

STAGED, STATISTICS = "staged-input", "statistics"


def in_the_earlier_order(
    inputs: list[Input],
    scratch: Scratch,
    store: Store,
    identify: Callable[[list[Input]], Identity],
    sizes: Sizes,
    runner: Runner,
) -> list[Input]:
    """Finished blocks are of use only with the rows in the order that they were computed from.

    If a shuffle came out differently, its staged rows are taken up; and if those are lost or
    damaged, the job starts again.
    """
    earlier = store.manifest and store.manifest.identity
    in_use = {scratch.folder.name}
    if earlier and earlier.ordered != store.identity.ordered:
        try:
            note = json.loads(store.recall(STAGED) or b"null")
            restored = note and _restored(
                inputs, Scratch(store.staged / note["folder"]), note, sizes, runner
            )
            if restored and identify(restored).ordered == earlier.ordered:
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
    return inputs


def _remove_staged_but(store: Store, names: set[str]) -> None:
    for name in {*store.staged.names()} - names:
        (store.staged / name).remove()


def _restored(
    inputs: list[Input], scratch: Scratch, note: dict, sizes: Sizes, runner: Runner
) -> list[Input]:
    def restore(each: Input) -> Input:
        rows = staging.restore(note["inputs"][each.name], scratch, each.source_rows)
        has_staged_labels = bool(note["inputs"][each.name]["labels"])
        index = (
            gather_index(rows, sizes, runner) if has_staged_labels else each.table.source_axis.index
        )
        return replace(
            each,
            table=each.table.counted(len(rows), index, each.table.source_axis.is_renumbered),
            source_rows=rows,
        )

    return [
        restore(each) if each.name in note["inputs"] and each.table.source.is_shuffled else each
        for each in inputs
    ]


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
