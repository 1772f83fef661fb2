"""`Space`: the prepared data that pass 1 makes, and all that a verb can ask of it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.engine.closest import LastStep, NearestK, WithinThreshold
from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.matrix import MatrixTasks
from chunkdist.engine.reducers import SearchReducer
from chunkdist.engine.schedules import Matrix, Search
from chunkdist.engine.screens.tree import TreeScreen
from chunkdist.engine.searches.all_pairs import AllPairs
from chunkdist.engine.searches.base import Reuse, Searcher
from chunkdist.engine.searches.by_group import ByGroup
from chunkdist.engine.searches.by_place import ByPlace
from chunkdist.engine.work import BlockByBlock, OfRows
from chunkdist.kernels.kernel import SHORT_ROW, Kernel
from chunkdist.kernels.settings import Settings
from chunkdist.kernels.sparse import kernel_for
from chunkdist.loops.numerics import FLOAT64, quietly
from chunkdist.rows.labels import join_labels
from chunkdist.rows.partitions import InMemory
from chunkdist.rows.picking import picked
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.rows.sampling import spread_sample, values_at
from chunkdist.rows.staging import sendable
from chunkdist.runtime.budget import THREAD_BYTES, free_memory, require_memory
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.grid import Block, Grid
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import DENSE, Sizes
from chunkdist.runtime.tasks import Call, same
from chunkdist.space.digest import digest
from chunkdist.space.inputs import Input
from chunkdist.space.keys import windows
from chunkdist.space.request import Request
from chunkdist.space.results import Output, Result
from chunkdist.space.settings import survey_requests
from chunkdist.space.survey import rows_left_out
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store

SYMMETRY_ROWS = 48


@dataclass(frozen=True, eq=False)
class Space:
    """The rows of a call, their metric with its statistics, and what searches have made of them."""

    request: Request
    inputs: list[Input]
    settings: Settings
    sizes: Sizes
    runner: Runner
    scratch: Scratch
    is_lazy: bool
    store: Store | None = None
    cache: Cache = field(default_factory=Cache)
    """Sorted copies and prepared batches, with their trees and codes."""
    reuse: Reuse = "never"
    rounds: Counter[str] = field(default_factory=Counter)
    """How often a stored job has asked each question."""
    round_scratch: Scratch | None = None
    """For a space that serves one round, where to stage what can go after it."""
    origin: Any = None
    """For a space that was made from another, all that says how."""

    @property
    def x(self) -> Input:
        """The input `data`."""
        return self.inputs[0]

    @property
    def y(self) -> Input:
        """The input `other`, or else `data` again."""
        return self.inputs[-1]

    @property
    def is_self(self) -> bool:
        return len(self.inputs) == 1

    @cached_property
    def kernel(self) -> Kernel:
        return kernel_for(self.request.metric, self.settings, self.sizes.layout)

    @property
    def output(self) -> Output:
        resources = self.sizes, self.runner, self.scratch, self.store
        table = replace(self.x.table, tells_copies_apart=self.request.needs.tells_copies_apart)
        return Output(
            replace(self.x, table=table) if table.tells_copies_apart else self.x,
            self.request.metric,
            self.settings,
            *resources,
            self.is_lazy,
            self.y.table.included,
        )

    # Pairs

    def nearest(
        self, k: int, threshold: float | None = None, finish: LastStep | None = None, **how: Any
    ) -> Result:
        """The edges from each row of x to its k closest, or what `finish` makes of them.

        `how` are the keywords of `search`.
        """
        limit, corpus, sizes = self.limit(threshold), len(self.y.rows), self.sizes
        others = corpus - 1 if self.is_self else corpus
        if k > others and not self.request.selection.keys and threshold is None:
            remedy = "Lower k." if others else "Give the rows to search as other=."
            raise ValueError(
                f"k={k} is more than the {others} rows that can be neighbours. {remedy}"
            )
        most, total = self._most_neighbors(min(k, corpus))
        if not (self.is_lazy or self.store):
            label_bytes = self._label_bytes // 3 if how.get("with_details") else 0
            remedy = "Write them to disk with out='n.parquet', or pass chunks='auto'."
            what = f"{k:,} neighbours of {len(self.x.rows):,} rows"
            require_memory(total * sizes.edge_bytes(label_bytes), what, remedy)
        return self.search(NearestK(max(1, most), limit, finish), **how)

    def within(self, threshold: float, **how: Any) -> Result:
        """The edges that are at least this close. `how` are the keywords of `search`."""
        return self.search(self.keeping_within(threshold), **how)

    def keeping_within(self, threshold: float) -> WithinThreshold:
        """The reducer for those edges, which refuses more of them than fit in memory."""
        budget = self.sizes.budget
        room = budget.memory if budget.is_remote else free_memory()
        most_edges = max(room // self.sizes.edge_bytes(self._label_bytes), len(self.y.rows))
        return WithinThreshold(self.limit(threshold), most_edges)

    def search(
        self,
        reducer: SearchReducer,
        *,
        keys: Mapping[str, np.ndarray] | None = None,
        other_keys: Mapping[str, np.ndarray] | None = None,
        carried_keys: Collection[str] = (),
        each_pair_once: bool = False,
        absolute: bool = False,
        with_details: bool = False,
        p_values: bool = False,
    ) -> Result:
        """What a reducer keeps of each row of x against the rows of y that it may go with.

        `keys` and `other_keys` have arrays with an entry for each row of x and of y, which the
        reducer finds in its tiles' batches. Edges take y's `carried_keys` along, and
        `with_details` their labels, counts and `p_values`. `each_pair_once` asks only for i < j.
        """
        assert self.is_self or not each_pair_once
        queries = self._with_keys(self.x.rows, keys := keys or {})
        corpus = queries if self.is_self else self._with_keys(self.y.rows, other_keys or {})
        # Labels that are at hand are looked up in the end, and others by the tasks.
        are_here = all(isinstance(each, InMemory) for each in corpus.label_partitions)
        carried = corpus.label_type if with_details and not are_here else None
        details = {
            "count": with_details and self.request.nan_policy == "omit",
            "sample size": p_values and self.request.metric.family.has_own_sample_sizes,
        }
        kernel = self.ranking_kernel if reducer.ranks_pairs else self.kernel
        common: dict[str, Any] = {
            "evaluator": Evaluator.of(kernel, self.sizes, absolute),
            "runner": self.runner,
            "queries": queries,
            "corpus": corpus if carried else corpus.with_labels(None),
            "schedule": Search(
                is_self=self.is_self,
                first_column=1 if each_pair_once else None,
                windows=windows([self.x.table, self.y.table]),
            ),
            "reducer": reducer,
            "details": [name for name, is_wanted in details.items() if is_wanted],
            "most_entries": self.sizes.block_edges(self._label_bytes),
            "scratch": self.scratch,
            "cache": self.cache,
            "reuse": self.reuse,
            "round_keys": {*keys, *(other_keys or ())},
            "round_scratch": self.round_scratch or self.scratch,
            "carried_keys": carried_keys,
        }
        work: Searcher = ByGroup(**common) if "by" in queries.keys else AllPairs(**common)
        is_large = self.reuse != "index" and self.sizes.needs_cells(len(queries), len(corpus))
        if is_large and isinstance(work, AllPairs) and isinstance(work.tiling, TreeScreen):
            work = ByPlace(**common, screen=work.tiling)
        targets = corpus.only_labels()
        targets = targets if are_here else replace(targets, label_partitions=())
        label_type = carried and str(carried.empty.dtype)
        question = repr(reducer), keys, other_keys, each_pair_once, absolute, label_type
        name = self._name_of_round(*question)
        return Result(work, self.output, name, targets if with_details else None, p_values)

    def _with_keys(self, rows: Rows, keys: Mapping[str, np.ndarray]) -> Rows:
        scratch, budget = self.round_scratch or self.scratch, self.sizes.budget
        return rows.with_keys(
            {
                role: sendable(own.reshape(len(own), -1), scratch, budget)
                for role, own in keys.items()
            }
        )

    def matrix(self, block_rows: tuple[int, int], flat: bool = False) -> MatrixTasks:
        """The tasks for every pair, in blocks of so many rows: unless `flat`, of xarray's grid."""
        lead = len(self.request.selection.leading_dims)
        sides = self.x, self.y
        shapes = [(len(each.rows),) if flat else each.table.samples.known_shape for each in sides]
        down, across = (Grid.regular(shape[lead:], rows) for shape, rows in zip(shapes, block_rows))
        down = Grid((*((1,) * groups for groups in shapes[0][:lead]), *down.chunks))
        is_symmetric = self.is_self and bool(self.request.metric.symmetric)
        schedule = Matrix.of((down, across), is_symmetric, lead)
        return MatrixTasks(self.kernel, self.sizes, self.x.rows, self.y.rows, schedule)

    @quietly
    def limit(self, threshold: float | None) -> float:
        """The greatest score that is within a threshold, in the precision of the result."""
        if threshold is None:
            return np.inf
        score = -threshold if self.request.metric.similarity else threshold
        return float(self.settings.dtype.type(score))

    @cached_property
    @quietly
    def seems_symmetric(self) -> bool:
        """Whether swapping two rows leaves their value alone: as declared, or else in a sample."""
        if self.request.metric.symmetric:
            return True
        rows, evaluator = self.x.rows, Evaluator.of(self.kernel, self.sizes)
        values = spread_sample(rows, min(len(rows), SYMMETRY_ROWS), self.sizes, self.runner)
        some = evaluator.prepare(Rows.of(values, values.dtype))
        matrix = evaluator.finish(evaluator.sums(some, some, None))
        return np.allclose(matrix, matrix.T, 100 * np.finfo(matrix.dtype).eps, 0, equal_nan=True)

    @property
    def is_directed(self) -> bool:
        """Whether the pairs (i, j) and (j, i) of one input count as two."""
        return self.request.metric.symmetric is False or not self.seems_symmetric

    def _name_of_round(self, *question: object) -> str:
        """What a stored job keeps a round's parts under. Questions may only look alike."""
        if not self.store:
            return ""
        self.rounds[name := digest([self.origin, *question])] += 1
        return digest([name, self.rounds[name]])

    @cached_property
    def ranking_kernel(self) -> Kernel:
        """The kernel under which identical rows tie exactly."""
        has_gaps = any(each.survey and each.survey.incomplete for each in self.inputs)
        geometry = self.kernel.geometry() if self.sizes.layout is DENSE else None
        # Tiles may stand in for a screen's listed pairs, and then have to be as exact.
        has_screen = geometry is not None and (geometry.p == 2 or self.settings.size <= SHORT_ROW)
        is_direct = has_screen and not self.kernel.omits
        settings = replace(
            self.settings, has_gaps=has_gaps, is_reproducible=True, is_direct=is_direct
        )
        return kernel_for(self.request.metric, settings, self.sizes.layout)

    @property
    def _label_bytes(self) -> int:
        included = self.y.table.included
        return (
            self.x.rows.label_bytes
            + self.y.rows.label_bytes
            + (included.row_bytes if included else 0)
        )

    def _most_neighbors(self, k: int) -> tuple[int, int]:
        """How many neighbours the groups leave room for: of any one query, and of all together."""
        by = (each.table.keys.get("by") for each in (self.x, self.y))
        own, theirs = (key.groups if key else None for key in by)
        if own is None or theirs is None or not len(theirs.words):
            return k, k * len(self.x.rows)
        at = np.searchsorted(theirs.words, own.words)
        partners = np.minimum(theirs.rows, k).take(at, mode="clip")
        return int(partners.max(initial=1)), int(partners @ own.rows)

    # Rows of x

    def map_rows(self, function: OfRows, title: str) -> Result:
        """What `function` gives each row, a block of rows at a time."""
        work = BlockByBlock.mapping(title, self.x.rows, self.sizes, function)
        return Result(work, self.output, self._name_of_round(title))

    def with_rows(self, rows: Rows) -> "Space":
        """A space for a copy of some rows of x, whose results count by positions in that copy."""
        return replace(self, inputs=[self.x.with_rows(rows)], cache=Cache(self.sizes.prepared_rows))

    def with_corpus(self, positions: np.ndarray) -> "Space":
        """A space of two inputs: x, and a copy of the rows of y at these positions, in order."""
        corpus = picked(self.y.rows, positions, self.sizes, self.runner, self.scratch)
        return replace(self, inputs=[self.x, self.y.with_rows(corpus)])

    def swapped(self) -> "Space":
        """The space in which y's rows search x's. Each pair keeps its value."""
        request = replace(self.request, metric=self.request.metric.swapped())
        cache, origin = Cache(self.sizes.prepared_rows), [self.origin, "swapped"]
        return replace(self, request=request, inputs=self.inputs[::-1], cache=cache, origin=origin)

    def in_float64(self) -> "Space":
        """The space with scores that are not rounded to the type of the user's result."""
        return replace(self, settings=replace(self.settings, dtype=FLOAT64))

    def leaving(self, size: int) -> "Space":
        """The space with tasks that leave so many bytes, up to two thirds, to the caller."""
        budget = self.sizes.budget
        if budget.is_remote or size < max(budget.memory // 16, THREAD_BYTES):
            return self
        budget = replace(budget, memory=max(budget.memory - size, budget.memory // 3))
        sizes, runner = replace(self.sizes, budget=budget), replace(self.runner, budget=budget)
        cache = Cache(sizes.prepared_rows, self.cache.name)
        return replace(self, sizes=sizes, runner=runner, cache=cache)

    def take(self, positions: np.ndarray) -> np.ndarray:
        """The values of the rows at these positions, which are in order."""
        return values_at(self.x.rows, positions, self.sizes, self.runner)

    def labels_at(self, each: Input, positions: np.ndarray) -> pd.Index | None:
        """The labels of an input's rows at these positions, in any order; None if it has none."""
        rows = each.rows.only_labels()
        if not rows.label_type or not len(positions):
            return rows.label_type and rows.label_type.empty
        wanted, back = np.unique(positions, return_inverse=True)
        calls = [
            Call(Rows.labels_at, rows[own.start : own.stop].deferred(), wanted[start:stop], work=1)
            for own in (partition.rows for partition in rows.label_partitions)
            for start, stop in [np.searchsorted(wanted, [own.start, own.stop])]
            if start < stop
        ]
        labels = join_labels(each.runner(self.runner).run(calls, "Labels"))
        return rows.label_type.conform(labels).take(back)

    def key(self, role: str) -> np.ndarray:
        """A number for each row's key, such as its ``by=`` group; NaN if it is missing."""
        return self.x.rows.keys[role].read()[:, 0]

    def groups(self) -> np.ndarray:
        """Each row's ``by=`` group as a number from 0, in order of appearance; −1 for none."""
        if "by" not in self.x.rows.keys:
            return np.zeros(len(self.x.rows), np.int64)
        return pd.factorize(self.key("by"))[0]

    def usable_rows(self) -> np.ndarray:
        """Which rows have a group, and a value against other rows."""
        rows, survey, sizes = self.x.rows, self.x.survey, self.sizes
        usable = ~np.isnan(self.key("by")) if "by" in rows.keys else np.ones(len(rows), bool)
        if survey and (survey.incomplete or survey.undefined):
            ((asked, _),) = survey_requests(self.request, self.settings, sizes, [self.x.table])
            calls = rows.calls(rows_left_out, sizes, asked, sizes)
            usable &= ~np.concatenate(self.x.runner(self.runner).run(calls, "Gaps"))
        return usable

    # Results that are in this process

    def per_row(self, **columns: np.ndarray) -> Any:
        """The user's result for arrays with an entry for each row."""
        found = Records.for_each(self.x.rows.positions, **columns)
        return self._result_of(found).per_row(dict.fromkeys(columns))

    def edge_table(self, edges: Records) -> Any:
        """The user's result for edges that are in order, at most one for each row."""
        labelled = Records(edges.arrays, self.labels_at(self.y, edges["j"]))
        targets = replace(self.y.rows.only_labels(), label_partitions=())
        return replace(self._result_of(labelled), targets=targets).edges()

    def _result_of(self, found: Records) -> Result:
        def of_block(block: Block, own: Call[Rows]) -> Call[Records]:
            ends = np.searchsorted(found["i"], [block.rows.start, block.rows.stop])
            return Call(same, found.take(slice(*ends)), work=len(block.rows))

        rows = self.x.rows.only_labels()
        work = BlockByBlock("Rows", rows, self.sizes, found.take(slice(0)), of_block)
        return Result(work, self.output)
