"""Check the keys of a job's inputs, and join them to their rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chunkdist.containers.keys import clearest, require_matching, window
from chunkdist.containers.table import Table
from chunkdist.prepare.inputs import Input
from chunkdist.prepare.request import Request
from chunkdist.rows.rows import WORD, Rows
from chunkdist.rows.staging import staged_here
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import Sizes
from chunkdist.runtime.tasks import Call
from chunkdist.storage.scratch import Scratch


def windows(request: Request, tables: list[Table]) -> tuple[float, ...]:
    """For each key of ``exclude=``, how close two rows have to be in it to be kept apart."""
    given = request.options.exclude
    keys = [t.keys["exclude"] for t in tables if "exclude" in t.keys]
    if request.corpus and keys and not keys[0].is_named:  # Arrays cannot say their windows.
        return request.corpus.windows
    if not isinstance(given, Mapping):
        return (0.0,) * len(keys[0].names) if keys else ()
    kinds = [*map(clearest, zip(*(key.kinds for key in keys)))]
    return tuple(window(name, kind, given[name]) for name, kind in zip(keys[0].names, kinds))


def refuse_unfit(request: Request, tables: list[Table]) -> None:
    """Before any row is read."""
    for role in tables[0].keys.keys() & tables[-1].keys.keys():
        require_matching(role, tables[0].keys[role], tables[-1].keys[role])
    windows(request, tables)
    if (weights := tables[-1].keys.get("weights")) and weights.kinds not in (
        ["numbers"],
        ["unknown"],
    ):
        raise TypeError(
            f"weights= holds {' and '.join(weights.kinds)}. Give one number for each row."
        )
    for table in tables:
        for role, key in table.keys.items():
            if key.words is not None and table.samples.shape is not None:
                key.in_order_of(role, table.samples.index, table.samples.size)


def sendable(values: np.ndarray, scratch: Scratch, budget: Budget) -> Rows:
    """Staged, if they are too many to send to a cluster."""
    rows = Rows.of(values, values.dtype)
    if not budget.is_remote or values.nbytes <= budget.max_gather_bytes:
        return rows
    scratch.create()
    scratch.require_shared()
    return staged_here(rows, scratch)


def with_own_keys(each: Input, scratch: Scratch, runner: Runner) -> Input:
    """With the keys that are in this process."""
    keys = {}
    for role, key in each.table.keys.items():
        if role in each.rows.keys:
            continue
        labels = each.table.samples.index
        if labels is None and key.index is not None and each.rows.label_type:
            read = Call(Rows.labels, each.rows.only_labels().deferred())
            labels = runner.run([read], "Keys")[0]
        if key.words is None:  # A dask DataFrame with no rows gave none.
            words = np.empty((0, 1), WORD)
        else:
            words = key.in_order_of(role, labels, len(each.rows))
        keys[role] = sendable(words, scratch, runner.budget)
    return replace(each, keys=keys) if keys else each


def count_missing(each: Input, sizes: Sizes, runner: Runner) -> int:
    """Rows that are in no group, or have no label. A missing weight is refused."""
    keys = {role: own for role, own in each.rows.keys.items() if role != "exclude"}
    if not keys or not len(each.rows):
        return 0
    rows = each.rows.no_data().with_keys(keys)
    cuts = rows.cuts(sizes.labels_block(len(keys) * WORD.itemsize))
    calls = [Call(_count_missing, rows[cut], work=1) for cut in cuts]
    return sum(each.runner(runner).run(calls, "Keys"))


def _count_missing(rows: Rows) -> int:
    is_missing = {role: np.isnan(words[:, 0]) for role, words in rows.read_keys().items()}
    if (lacks_weight := is_missing.get("weights", np.False_)).any():
        raise ValueError(
            f"weights= is missing or infinite at position {rows.positions[lacks_weight.argmax()]}. "
            "Fill it, with 0 for a row that is not to count."
        )
    return int(np.logical_or.reduce(list(is_missing.values())).sum())
