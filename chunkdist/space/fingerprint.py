"""Hashes of an input's values and labels that do not depend on how it is chunked.

The input is cut into runs of a fixed size. Each run gets an XXH3 hash, seeded with its place, and
the hashes are added up, so tasks can take any runs in any order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object
from xxhash import xxh3_128_intdigest

from chunkdist.containers.features import is_nested
from chunkdist.loops.numerics import comparable
from chunkdist.rows.bits import as_truth_values
from chunkdist.rows.included import Included
from chunkdist.rows.labels import is_row_number, storable
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import CACHE_CELLS, RowLayout, Sizes
from chunkdist.runtime.tasks import Call, shared
from chunkdist.space.inputs import Input

RUN_CELLS = 1024
"""The values in a run: as many whole rows as have them, or so many of one row."""
RUN_LABELS = 256


class Fingerprint(NamedTuple):
    """The hashes of one input."""

    values: int
    labels: int | None
    """The labels' hash; None if there are none, or they only count from 0."""
    any_order: int | None
    """For shuffled rows, a hash of the values with their labels, in whatever order."""
    keys: dict[str, int]


def label_words(labels: pd.Index) -> np.ndarray:
    """Two whole numbers for each level of each label."""
    levels = [level for _, level in storable(labels, None).items()]
    hashes = [hash_pandas_object(level, index=False, categorize=False) for level in levels]
    return np.stack([*hashes, *(level.isna() for level in levels)], axis=1, dtype="<u8")


def _runs(cells: np.ndarray, rows: int) -> Iterator[Any]:
    whole = len(cells) // rows * rows
    yield from cells[:whole].reshape(whole // rows, rows * cells.shape[1])
    if whole < len(cells):
        yield cells[whole:]


def _hash_values(rows: Rows, run: int, features: int) -> int:
    total, panels = 0, -(-features // RUN_CELLS)
    for wide in spans(len(rows.features), 8 * RUN_CELLS):
        step = max(1, 4 * CACHE_CELLS // (wide.stop - wide.start) // run) * run
        for span in spans(len(rows), step):
            check_stop()
            window = rows[span, wide]
            values = window.read()
            for panel in spans(values.shape[1], RUN_CELLS):
                first = (
                    window.positions.start // run * panels
                    + window.features[panel].start // RUN_CELLS
                )
                total += sum(
                    map(
                        xxh3_128_intdigest,
                        _runs(comparable(values[:, panel]), run),
                        count(first, panels),
                    )
                )
    return total


def _hash_sparse(rows: Rows, step: int) -> int:
    total = 0
    for span in spans(len(rows), -(-step // RUN_LABELS) * RUN_LABELS):
        own = rows[span].read_sparse()
        own = own.only(own.values != 0)
        first = rows.positions[span].start // RUN_LABELS
        for number, run in enumerate(spans(len(own), RUN_LABELS), first):
            part = own[run]
            cells = comparable(
                np.concatenate([part.lengths, part.columns, part.values], dtype=float)
            )
            total += xxh3_128_intdigest(cells.data, number)
    return total


def _hash_labels(rows: Rows, step: int) -> int:
    total = 0
    for span in spans(len(rows), -(-step // RUN_LABELS) * RUN_LABELS):
        runs = _runs(label_words(rows[span].labels()), RUN_LABELS)
        total += sum(map(xxh3_128_intdigest, runs, count(rows.positions[span].start // RUN_LABELS)))
    return total


def _hash_keys(keys: Rows) -> int:
    runs = _runs(comparable(np.ascontiguousarray(keys.read()).view(float)), RUN_LABELS)
    return sum(map(xxh3_128_intdigest, runs, count(keys.positions.start // RUN_LABELS)))


def _key_prints(each: Input, sizes: Sizes, runner: Runner) -> dict[str, int]:
    prints = {}
    for role, keys in sorted(each.rows.keys.items()):
        cuts = _aligned(keys.cuts(sizes.labels_block(keys.row_bytes)), RUN_LABELS)
        calls = [Call(_hash_keys, keys[cut], work=1) for cut in cuts]
        prints[role] = sum(runner.run(calls, "Identifying"))
    return prints


def _hash_in_any_order(rows: Rows) -> int:
    keys = [words.view(float) for _, words in sorted(rows.read_keys().items())]
    cells = comparable(np.hstack([rows.read(), *keys])).view("<u8")
    if rows.label_type:
        cells = np.hstack([cells, label_words(rows.labels())])
    return sum(map(xxh3_128_intdigest, cells, repeat(0)))


def included_prints(included: Included, runner: Runner) -> list[int]:
    """Hashes of the columns of ``include=``: with the rows' positions, and in whatever order."""
    handle = shared(included)
    calls = [Call(_hash_included, handle, n, work=1) for n in range(len(included.parts))]
    return np.array(runner.run(calls, "Identifying")).sum(axis=0).tolist()


def _hash_included(included: Included, number: int) -> np.ndarray:
    frame, stop = included.read(number), included.stops[number]
    hashes = np.zeros(len(frame), np.uint64)
    for _, column in frame.items():
        values = column.astype(object) if is_nested(column.dtype) else column
        for word in label_words(pd.Index(values, tupleize_cols=False)).T:
            hashes = hash_array(hashes ^ word)
    in_order = hash_array(hashes ^ np.arange(stop - len(frame), stop, dtype=np.uint64))
    return np.array([in_order.sum(), hashes.sum()])


def _aligned(cuts: list[slice], multiple: int) -> list[slice]:
    edges = sorted(
        {cut.start // multiple * multiple for cut in cuts} | {cut.stop for cut in cuts[-1:]}
    )
    return [slice(*ends) for ends in pairwise(edges)]


def fingerprint(each: Input, runner: Runner, values: bool = True) -> Fingerprint:
    rows, index = each.source_rows, each.table.source_axis.index
    runner = each.runner(runner)
    if each.table.bits and each.table.is_boolean:  # So that it does not matter if a job packs them.
        rows = as_truth_values(rows, each.table.bits)
    features = len(rows.features)
    sizes = Sizes(runner.budget, rows.width, RowLayout.of(rows.width, is_sparse=bool(rows.entries)))
    run = max(1, RUN_CELLS // features)
    has_labels = not is_row_number(index) and (index is not None or rows.label_type is not None)
    is_shuffled = values and each.table.source.is_shuffled
    step = sizes.labels_block(rows.label_bytes)
    down, bare = rows.task_cuts(sizes), rows.with_labels(None)
    windows: list[tuple[Callable[..., int], Rows, tuple[int, ...]]] = []
    if values and rows.entries:
        windows += [(_hash_sparse, bare[cut], (sizes.batch,)) for cut in _aligned(down, RUN_LABELS)]
    elif values:
        across = _aligned(rows.cuts(features, axis=1), RUN_CELLS)
        windows += [
            (_hash_values, bare[cut, columns], (run, features))
            for cut in _aligned(down, run)
            for columns in across
        ]
    if has_labels and index is None:
        windows += [
            (_hash_labels, rows.only_labels()[cut], (step,)) for cut in _aligned(down, RUN_LABELS)
        ]
    if is_shuffled:
        windows += [
            (_hash_in_any_order, (rows if has_labels else bare)[cut], ())
            for cut in rows.cuts(min(sizes.batch, step))
        ]
    windows.sort(key=lambda window: window[1].positions.start)
    calls = [
        Call(function, window.deferred(), *arguments, work=1)
        for function, window, arguments in windows
    ]
    totals = defaultdict[object, int](int)

    def add(call: Call[int], found: int) -> None:
        totals[call.function] += found

    # A window may span two partitions, and in one long chain of those dask would hold them all.
    runner.run_waves(
        runner.waves(calls, 3 if rows.is_streamed else 1000), add, "Identifying", len(calls)
    )
    if has_labels and index is not None:
        here = rows.with_labels(index).only_labels()
        totals[_hash_labels] = _hash_labels(here, sizes.labels_block(here.label_bytes))
    labels = totals[_hash_labels] if has_labels else None
    any_order = totals[_hash_in_any_order] if is_shuffled else None
    keys = _key_prints(each, sizes, runner) if values else {}
    return Fingerprint(totals[_hash_values] + totals[_hash_sparse], labels, any_order, keys)
