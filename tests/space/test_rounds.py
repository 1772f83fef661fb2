"""What a space keeps from round to round, and what else it offers a new verb."""

from collections import Counter
from typing import Unpack

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal
from scipy.spatial.distance import cdist

from chunkdist.engine.closest import NearestK
from chunkdist.engine.schedules import Search
from chunkdist.rows.records import Records
from chunkdist.rows.rows import COMPONENT
from chunkdist.runtime import cache
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request
from chunkdist.verbs.options import Grouping, Measuring, Storing, verb


class Options(Measuring, Grouping, Storing): ...


@verb
def in_rounds(data, algorithm, metric="euclidean", **options: Unpack[Options]):
    """Run any algorithm on a space."""
    request = Request.of(data, None, metric, Needs(Search, rounds=True), options)
    return run(request, algorithm)


@pytest.mark.parametrize("features", [2, 30])
def test_copies_in_other_components_are_found(features):
    x = np.repeat(normal(10, features), 100, axis=0)
    components = np.arange(1000) // 50

    def algorithm(space):
        space.nearest(1).gather()  # It learns that only the first copies can be neighbours.
        return space.nearest(1, keys={COMPONENT: components}).gather()

    assert_array_equal(in_rounds(x, algorithm)["j"], (components ^ 1) * 50)


def counting():
    """In the process that calls it, count the rows that are sorted, prepared, coded or in trees."""
    from chunkdist.engine.batches import Batch
    from chunkdist.engine.screens.products import Level
    from chunkdist.loops import tree
    from chunkdist.rows.shuffle import Shuffle

    counts, patches = Counter(), pytest.MonkeyPatch()
    steps = {"prepare": (Batch, "of"), "code": (Level, "_encode"), "tree": (tree, "build")}
    for step, (owner, name) in (steps | {"sort": (Shuffle, "deal")}).items():

        def counted(*arguments, step=step, function=getattr(owner, name)):  # noqa: B008
            counts[step] += 1
            return function(*arguments)

        patches.setattr(owner, name, counted)
    Shuffle.counted = counts, patches


def counts_so_far(stop=False):
    from chunkdist.rows.shuffle import Shuffle

    counts, patches = Shuffle.counted
    if stop:
        patches.undo()
    return counts.copy()


def ten_rounds(tally):
    """An algorithm that gives what `tally` says after each round."""

    def algorithm(space):
        rows, tallies = len(space.x.rows), []
        for round_ in range(10):
            components = np.random.default_rng(round_).integers(5, size=rows)
            found = space.nearest(2, keys={COMPONENT: components}).gather()
            assert (components[found["i"]] != components[found["j"]]).all() and len(found)
            tallies.append(tally())
        return tallies

    return algorithm


@pytest.mark.parametrize(
    ("shape", "options", "steps"),
    [
        ((3000, 30), {}, {"prepare", "code"}),
        ((3000, 30), {"chunks": 1000}, {"prepare", "code"}),
        ((3000, 2), {}, {"prepare", "tree"}),
        ((3000, 30), {"by": np.arange(3000) % 2}, {"sort", "prepare", "code"}),
        ((3000, 30), {"by": np.arange(3000) % 200}, {"sort", "prepare"}),
    ],
)
def test_ten_rounds_sort_and_prepare_once(shape, options, steps):
    counting()
    try:
        tallies = in_rounds(normal(*shape), ten_rounds(counts_so_far), **options)
    finally:
        counts_so_far(stop=True)
    assert set(tallies[0]) == steps and tallies[-1] == tallies[0]


def test_rows_too_many_to_keep_prepared_are_still_sorted_once():
    counting()
    try:
        tallies = in_rounds(normal(3000, 2), ten_rounds(counts_so_far), memory="400kB")
    finally:
        counts_so_far(stop=True)
    assert tallies[-1]["sort"] == tallies[0]["sort"] > 0
    assert tallies[-1]["prepare"] > tallies[0]["prepare"]


@pytest.mark.parametrize("by", [None, np.arange(3000) % 2], ids=["all pairs", "groups"])
def test_each_worker_prepares_once_and_then_lets_go(client, by):
    def held():
        return len(cache._named(*arguments)._entries)

    def algorithm(space):
        nonlocal arguments
        arguments = space.cache.capacity, space.cache.name
        tallies = ten_rounds(lambda: client.run(counts_so_far))(space)
        return tallies, client.run(held)

    arguments = None
    client.run(counting)
    try:
        tallies, was_held = in_rounds(da.from_array(normal(3000, 30), 1000), algorithm, by=by)
    finally:
        client.run(counts_so_far, stop=True)
    first, last = (sum(each.values(), Counter()) for each in (tallies[0], tallies[-1]))
    assert last["sort"] == first["sort"]
    # A later round may give a worker a batch that only the other one had.
    assert 0 < last["prepare"] <= 2 * first["prepare"]
    assert sum(was_held.values()) > 0 and sum(client.run(held).values()) == 0


def test_taking_rows_from_any_partition():
    x, positions = normal(300, 3), np.array([0, 7, 150, 299])
    taken = in_rounds(da.from_array(x, 70), lambda space: space.take(positions), memory="8kB")
    assert_array_equal(taken, x[positions])


def test_stored_rounds_that_look_alike_keep_their_own_results(tmp_path):
    def algorithm(space):
        def column(at):
            return lambda rows: Records.for_each(rows.positions, value=rows.read()[:, at])

        first, second = (space.map_rows(column(at), "Rows").gather()["value"] for at in (0, 1))
        return space.per_row(first=first, second=second)

    x = normal(20, 2)
    assert_array_equal(in_rounds(x, algorithm, out=tmp_path / "a.parquet").compute(), x)


def mean_of_edges(edges, queries):
    at, rows = edges["i"] - queries.positions.start, len(queries)
    means = np.bincount(at, edges["score"], rows) / np.bincount(at, minlength=rows)
    return Records.for_each(queries.positions, mean=means)


@pytest.mark.parametrize(("k", "memory"), [(3, None), (3, "200kB"), (300, None)])
def test_a_last_step_sees_all_of_a_rows_neighbors(k, memory):
    def algorithm(space):
        return space.nearest(k, finish=mean_of_edges).per_row({"mean": np.nan})

    x = normal(1000, 2)
    expected = np.sort(cdist(x, x))[:, 1 : k + 1].mean(axis=1)
    assert_allclose(in_rounds(da.from_array(x, 300), algorithm, memory=memory), expected)


def test_a_reducer_with_a_k_need_not_collect_edges():
    class Least(NearestK):
        def collect(self, state):
            return Records.for_each(state.rows, least=state.best.scores.min(axis=1))

        def merge(self, a, b):
            both = Records.join([a, b])
            both = both.take(np.lexsort((both["least"], both["i"])))
            return both.take(both.ranks == 0)

    def algorithm(space):
        return space.search(Least(1, np.inf)).per_row({"least": np.nan})

    x = normal(1000, 2)
    assert_allclose(in_rounds(x, algorithm, memory="200kB"), np.sort(cdist(x, x))[:, 1])
