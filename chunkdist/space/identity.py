"""What makes a stored job this job."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from dask.base import tokenize
from xxhash import xxh3_64_intdigest

from chunkdist.kernels.kernel import Definition
from chunkdist.kernels.settings import Settings
from chunkdist.loops.numerics import comparable, quietly
from chunkdist.rows.labels import LabelType, storable
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import spread_sample
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import DENSE, LONG, SPARSE, Sizes
from chunkdist.runtime.tasks import fold, tree
from chunkdist.space.digest import digest
from chunkdist.space.fingerprint import Fingerprint, fingerprint, included_prints
from chunkdist.space.inputs import Input
from chunkdist.space.keys import windows
from chunkdist.space.request import PARAMETER_OWNERS, Request
from chunkdist.space.space import Space
from chunkdist.storage.formats import Identity

SAMPLE_ROWS, SAMPLE_PAIRS, SAMPLE_FEATURES = 32, 96, 4096
LONGEST_RECORD = 10_000  # A parameter with more numbers is recorded by its hash.


def _parameters(settings: Settings) -> dict[str, object]:
    given = {name: getattr(settings, name) for name in PARAMETER_OWNERS}
    return {name: value for name, value in given.items() if value is not None}


def _own_parameters(request: Request, parameters: Mapping[str, object]) -> dict[str, object]:
    """The verb's own. Those that are off do not count, so that a new one outdates no result."""
    given = {
        name: each for name, each in parameters.items() if each is not None and each is not False
    }
    return given if request.needs.robust is None else given | {"robust": request.needs.robust}


def about(space: Space, parameters: Mapping[str, object]) -> dict[str, str]:
    """What is stored with a result for people to read."""
    request, settings, table = space.request, space.settings, space.x.table
    gaps = {"nan_policy": request.nan_policy, "min_periods": settings.min_periods}
    given = _parameters(settings) | _own_parameters(request, parameters) | gaps
    recorded = {
        name: np.asarray(value).tolist() if np.size(value) <= LONGEST_RECORD else digest(value)  # type: ignore[arg-type]
        for name, value in given.items()
    }
    recorded |= {role: [*map(str, key.names)] for role, key in table.keys.items()}
    for role, key in table.keys.items():
        if any(key.has_window):
            recorded[role] = {str(name): str(size) for name, size in zip(key.names, key.windows)}
    return {
        "verb": request.verb,
        "metric": request.metric.name,
        "parameters": json.dumps(recorded, default=str),
    }


def _definition(metric: Definition) -> list[object]:
    if metric.is_built_in:
        return [metric.name]
    behaviour = [
        metric.reducer,
        metric.total,
        metric.bounds,
        metric.similarity,
        bool(metric.symmetric),
    ]
    return [metric.name, metric.term or metric.function, metric.finish, behaviour]


def _label_kinds(labels: pd.Index) -> list[object]:
    """The names and kinds of the labels, since equal bits may be a number or a time."""
    types = storable(labels[:0], LabelType.of(labels)).dtypes
    return [
        [*map(str, labels.names)],
        [str(t) if t.kind in "mM" else t.kind.replace("u", "i").replace("U", "O") for t in types],
    ]


def _layout(each: Input, prints: Fingerprint) -> list[object]:
    """All about an input but its values and the labels of its source's rows."""
    table, kinds = each.table, None
    if prints.labels is not None:
        index, label_type = table.source_axis.index, each.source_rows.label_type
        kinds = _label_kinds(label_type.empty if index is None and label_type else index)
    across = table.samples if table.is_transposed else table.features
    coords = {
        name: (v.dims, pd.Index(v.to_numpy().ravel())) for name, v in table.samples.coords.items()
    }
    shapes = table.source_axis.shape, across.shape
    return [
        kinds,
        table.samples.dims,
        shapes,
        across.index,
        coords,
        table.is_transposed,
        table.nominal,
    ]


def _windows(request: Request, inputs: list[Input]) -> list[object]:
    found = windows([each.table for each in inputs])
    excluding = found.get("exclude", [])
    is_a_dict = isinstance(request.selection.keys.get("exclude"), Mapping)
    sizes = [each.size if is_a_dict else float(each.size) for each in excluding]
    is_more = "by" in found or any(each.rounding for each in excluding)
    described: list[object] = [sizes, request.selection.leading_dims]
    return [*described, found] if is_more else described


def _rules_that_apply(space: Space) -> list[str]:
    """The rules under which this job differs from one that an earlier release may have stored."""
    request = space.request
    has_undefined = any(e.survey and e.survey.first_undefined is not None for e in space.inputs)
    applies = {
        "undefined rows": has_undefined and request.metric.name in ("jensenshannon", "mahalanobis"),
        "empty features": space.settings.kept is not None,
        "both directions": request.verb == "within" and space.is_self and space.is_directed,
    }
    return [rule for rule, is_so in applies.items() if is_so]


def identify(space: Space, parameters: Mapping[str, object]) -> Identity:
    """Hashes of all that decides the values of a result, given the verb's own `parameters`."""
    request, settings, inputs = space.request, space.settings, space.inputs
    statistics = settings.statistics
    call = [
        request.verb,
        _own_parameters(request, parameters),
        _definition(request.metric),
        [_parameters(settings), settings.min_periods, settings.dtype.name, settings.names],
        request.nan_policy == "omit",
        statistics and [statistics.moments, statistics.precision, statistics.nominal],
        request.metric.family.statistics and [np.array(each.table.precision) for each in inputs],
    ]
    if request.selection.keys or request.selection.leading_dims:
        call += _windows(request, inputs)
    call += _rules_that_apply(space)
    ordered, unordered = list[object](), list[object]()
    for each in inputs:
        prints = fingerprint(each, space.runner)
        ordered.append([_layout(each, prints), prints.values, prints.labels, *prints.keys.items()])
        if prints.any_order is None:
            unordered.append(ordered[-1])
        else:  # The expression tells a shuffle's chance order from an order that was asked for.
            # Keys that are no columns of it go by position, whatever the order.
            keys = [(role, role in each.keys and own) for role, own in prints.keys.items()]
            expression = tokenize(each.table.source.data)
            unordered.append([_layout(each, prints), prints.any_order, expression, *keys])
    if included := space.y.table.included:
        in_order, in_any_order = included_prints(included, space.runner)
        ordered.append([included.empty.columns, in_order])
        unordered.append(
            [included.empty.columns, in_any_order if space.y.table.source.is_shuffled else in_order]
        )
    is_shuffled = any(each.table.source.is_shuffled for each in inputs)
    sample = [] if request.metric.is_built_in else _sample_values(space)
    return Identity(
        digest([call, ordered]), digest([call, unordered]) if is_shuffled else None, sample
    )


@quietly
def _sample_values(space: Space) -> list[str]:
    """The values of some pairs. They tell a user's metrics apart where their code has no hash."""
    kernel, inputs, sizes, runner = space.kernel, space.inputs, space.sizes, space.runner
    if sizes.layout is SPARSE:  # They are never shuffled, so their positions can choose.
        filled = [each for each in inputs if len(each.rows)]
        samples = [
            spread_sample(e.rows, min(len(e.rows), SAMPLE_ROWS), sizes, runner) for e in filled
        ]
    else:
        features = range(min(kernel.size, SAMPLE_FEATURES) if sizes.layout is LONG else kernel.size)
        kernel = kernel.for_panel(features)
        sizes = replace(sizes, features=len(features), layout=DENSE)
        samples = [_sample_rows(each, features, sizes, runner) for each in inputs]
    x, y = samples[0], samples[-1]
    i, j = np.divmod(np.random.default_rng(0).permutation(len(x) * len(y))[:SAMPLE_PAIRS], len(y))
    if not len(i):
        return []
    return [
        *map(repr, kernel.finish(kernel.pairs(kernel.prepare(x), kernel.prepare(y), i, j)).tolist())
    ]


def _sample_rows(each: Input, features: range, sizes: Sizes, runner: Runner) -> np.ndarray:
    """The rows with the least hashes, which are the same in any order and any chunks."""
    calls = each.rows[:, : len(features)].calls(_least_hashed, sizes, sizes)
    found = (
        each.runner(runner).run([tree(_least_of_both, calls)], "Identifying")[0] if calls else {}
    )
    return np.array([found[key] for key in sorted(found)]).reshape(len(found), len(features))


def _least_hashed(rows: Rows, sizes: Sizes) -> dict[int, np.ndarray]:
    def least(values: np.ndarray) -> dict[int, np.ndarray]:
        cells = comparable(values)
        hashes = np.fromiter(map(xxh3_64_intdigest, cells), np.uint64, len(cells)) >> np.uint64(1)
        hashes[np.isnan(cells).any(axis=1)] += np.uint64(2**63)  # A row with gaps may show nothing.
        keys, at = np.unique(hashes, return_index=True)
        return dict(zip(keys[:SAMPLE_ROWS].tolist(), cells[at[:SAMPLE_ROWS]]))

    return fold(_least_of_both, map(least, rows.read_in_cache(sizes)))


def _least_of_both(a: dict[int, np.ndarray], b: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    both = a | b
    return {key: both[key] for key in sorted(both)[:SAMPLE_ROWS]}
