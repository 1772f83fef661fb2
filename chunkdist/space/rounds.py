"""What an algorithm of many rounds needs: searches of some rows, and one bar for them all."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from chunkdist.engine.reducers import SearchReducer
from chunkdist.rows.picking import picked
from chunkdist.rows.records import Records
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.progress import progress_bar
from chunkdist.space.inputs import Input
from chunkdist.space.space import Space
from chunkdist.storage.scratch import Scratch

Positions = np.ndarray | None
"""Some rows, in order; None for all."""


def search_some(
    space: Space,
    reducer: SearchReducer,
    rows: Positions,
    columns: Positions,
    keys: Mapping[str, np.ndarray] | None = None,
    **how: Any,
) -> Records:
    """What a reducer keeps of some rows of x against some of y, by their positions among all.

    A row meets itself too, unless `each_pair_once` is asked for, of the same `rows` and `columns`.
    `keys` has arrays for all rows of a space of one input. The rest is as for `Space.search`.
    """
    scratch = Scratch.inside(space.scratch.folder.parent)
    if space.runner.progress:  # Only a round that takes long gets a bar of its own.
        space = replace(space, runner=replace(space.runner, progress="slow"))

    def some(each: Input, positions: Positions) -> Input:
        if positions is None:
            return each.with_rows(each.rows.with_labels(None))
        return each.with_rows(picked(each.rows, positions, space.sizes, space.runner, scratch))

    def keys_of(positions: Positions) -> dict[str, np.ndarray]:
        at = slice(None) if positions is None else positions
        return {role: own[at] for role, own in (keys or {}).items()}

    try:
        inputs = [some(space.x, rows)]
        if not how.get("each_pair_once"):
            inputs.append(some(space.y, columns))
        origin = [space.origin, rows, columns]
        part = replace(space, inputs=inputs, round_scratch=scratch, origin=origin, reuse="corpus")
        if columns is not None:
            cache = Cache(space.sizes.prepared_rows)
            part = replace(part, cache=cache, scratch=scratch, reuse="never")
        result = part.search(reducer, keys=keys_of(rows), other_keys=keys_of(columns), **how)
        found = result.gather() if all(len(each.rows) for each in inputs) else result.work.nothing()
    finally:
        scratch.remove()
    picks = {"i": rows, "j": columns}
    return found.renumbered(**{name: at.take for name, at in picks.items() if at is not None})


@contextmanager
def counting(space: Space, title: str, total: float) -> Iterator[Callable[[float], object]]:
    """A function that says how much of the `total` the rounds so far have done."""
    bar = progress_bar(title, space.runner.progress, total) if total else None
    if bar is None:
        yield lambda done: None
        return
    with bar:
        yield lambda done: bar.update(max(done - bar.n, 0))
        bar.update(total - bar.n)
