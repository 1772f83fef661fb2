"""A search as tasks: blocks of queries against, if those are few, segments of the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.containers.results import Strips
from chunkdist.prepare.job import Job
from chunkdist.rows.labels import label_columns
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import Grid, free_memory, require_memory, spans
from chunkdist.runtime.tasks import Call, shared, tree
from chunkdist.tiles.neighbors import EDGE_BYTES, Edges, Search

TASK_PAIRS = 10**11  # A few minutes of work, which is what a killed job loses.
LEAST_QUERIES = 2048  # Fewer would spend much of a task on preparing the corpus.
SEGMENT_WORK = 2**27  # Multiplications that make a segment worth its task.


@dataclass(frozen=True)
class EdgeTable:
    """Makes the table that users see. On disk, each level of a label is a column."""

    name: str
    dtype: np.dtype
    ranked: bool
    stored: bool
    no_targets: pd.Index | None

    def make(self, edges: Edges, queries: Rows) -> pd.DataFrame:
        columns = {"i": edges.i, "j": edges.j}
        sides = {
            "source": (queries.labels_at(edges.i), queries.no_labels),
            "target": (edges.target, self.no_targets),
        }
        for role, (labels, like) in sides.items():
            if labels is not None and self.stored:
                columns |= label_columns(labels, like, role)
            elif labels is not None:
                columns[role] = labels.to_flat_index()
        values = edges.score if self.name == "distance" else -edges.score
        columns[self.name] = values.astype(self.dtype, copy=False)
        return pd.DataFrame(columns | ({"rank": edges.rank + 1} if self.ranked else {}), copy=False)

    def in_parts(self, search: Search, queries: Rows, corpus: Rows) -> Iterator[pd.DataFrame]:
        return (self.make(edges, queries) for edges in search.in_parts(queries, corpus))


class Searching:
    def __init__(self, job: Job, k: int | None, threshold: float | None, once: bool) -> None:
        self.job, self.queries, self.corpus = job, job.x.rows, job.y.rows
        budget, plan, n, m = job.budget, job.plan, len(self.queries), len(self.corpus)
        if k is not None and k > m - job.is_self:
            raise ValueError(
                f"k={k} is more than the {m - job.is_self} rows that can be neighbours. Lower k."
            )
        # A result in memory is not counted in memory=, but each thread holds a part of a lazy one.
        room = budget.memory if budget.cluster else free_memory()
        room = budget.task // 2 if job.store else room // budget.threads if job.lazy else room
        self.search = Search(job.tiler, k, threshold, job.is_self, once, max(room // EDGE_BYTES, m))
        self.table = EdgeTable(
            job.name, job.metric.dtype, k is not None, bool(job.store), self.corpus.no_labels
        )
        self.handle = shared(self.search)
        if job.loader.streams(job.y):
            self.grid, cuts = job.grid(n, regular=True), self.corpus.cuts(0, m)
        else:
            affordable = max(1, budget.task // 4 // EDGE_BYTES // (k or 1))
            most = min(plan.batch, affordable, max(TASK_PAIRS // m, LEAST_QUERIES))
            self.grid = job.grid(plan.even(n, most, LEAST_QUERIES))
            wanted = min(
                -(-2 * budget.slots // len(self.grid)), n * m * plan.features // SEGMENT_WORK
            )
            cuts = spans(m, -(-m // max(wanted, 1)) if job.loader.access == "segments" else m)
        self.segments = [self.corpus[cut].deferred() for cut in cuts]

    def _edges(self, search: Call, queries: Call) -> Call:
        parts = [Call(Search.run, search, queries, segment) for segment in self.segments]
        return tree(self.search.bare().merge, parts)

    def _table(self, span: slice) -> Call:
        queries = self.queries[span].deferred()
        if self.job.loader.access == "whole":
            return Call(self.table.in_parts, self.handle, queries, self.segments[0])
        return Call(self.table.make, self._edges(self.handle, queries), queries)

    def compute(self) -> Edges:
        """All edges, in this process."""
        job, search, n = self.job, self.search, len(self.queries)
        if search.k is not None:
            remedy = "Write them to disk with out='n.parquet', or pass chunks='auto'."
            require_memory(
                n * search.k * EDGE_BYTES, f"{search.k:,} neighbours of {n:,} rows", remedy
            )
            if not job.lazy and job.is_self and job.metric.symmetric:
                return search.among(self.queries, job.runner)
        found, pairs, slots = [], 0, job.budget.slots
        handle = shared(replace(search, limit=search.limit // min(slots, len(self.grid))))
        calls = (self._edges(handle, self.queries[span].deferred()) for _, span, _ in self.grid)
        with job.runner.bar("Neighbours", len(self.grid)) as bar:
            for edges in job.runner.waves(calls, 4 * slots, bar):
                found.append(edges)
                search.check(pairs := pairs + len(edges.i))
        return Edges.chain(found)

    def strips(self) -> Strips:
        empty = self.table.make(Edges.none(self.corpus.no_labels), self.queries)
        if self.job.lazy:
            return Strips(self.grid, [self._table(span) for _, span, _ in self.grid], empty)
        whole = Grid(tuple((length,) for length in self.job.x.table.samples.shape or ()))
        return Strips(whole, [self.table.make(self.compute(), self.queries)], empty)

    def store(self) -> Any:
        size = len(self.queries) * (self.search.k or 0) * self.table.dtype.itemsize
        writer = self.job.begin(self.grid.chunks[0], [], size)
        self.job.store.write(writer, self._table, False, self.job.runner, "Neighbours")
        return self.job.store.read()
