"""What every verb does first: unwrap its inputs, read them once, and fit the metric."""

import inspect
import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from chunkdist.containers import unwrap
from chunkdist.containers.parameters import checked
from chunkdist.containers.table import Selection
from chunkdist.engine import scratch
from chunkdist.engine.calls import Call, Runner
from chunkdist.engine.fingerprint import digest
from chunkdist.engine.places import Place
from chunkdist.engine.plan import PANEL, Budget, Grid, Plan, require_memory
from chunkdist.engine.robust import robust_moments
from chunkdist.engine.scan import scan
from chunkdist.engine.store import Identity, Writer, store_for
from chunkdist.engine.strips import Strips
from chunkdist.engine.survey import Questions, survey
from chunkdist.engine.tiles import Tiler
from chunkdist.metrics import lookup
from chunkdist.metrics.gaussian import Gaussian
from chunkdist.metrics.moments import Moments
from chunkdist.verbs.inputs import Input, logger
from chunkdist.verbs.options import Options

Access = Literal["matrix", "search", "rows"]


class Job:
    """Use it in a ``with`` block, which clears away scratch and locks, and call `prepare`.

    `access` says how pass 2 reads the inputs: each block against each, each block against all
    of the second input, or each block once.
    """

    def __init__(
        self, verb: str, access: Access, data: Any, metric: Any, other: Any, options: Options,
        other_name: str = "other", **settings: Any,
    ) -> None:  # fmt: skip
        self.verb, self.access, self.options, self.settings = verb, access, options, settings
        self.metric = lookup(metric)
        self.parameters = options.parameters(self.metric)
        selection = Selection(
            options.columns, options.label, options.numeric_only, options.between == "columns",
            options.dim, self.metric.mixed, encoding=self.metric.encoding,
        )  # fmt: skip
        first = unwrap(data, selection)
        self.inputs = [Input("data", first)]
        if other is not None:
            second = replace(selection, like=first, encoding=selection.encoding or first.encoding)
            self.inputs.append(Input(other_name, unwrap(other, second)))
        self.x, self.y = self.inputs[0], self.inputs[-1]
        self.lazy = options.chunks is not None or any(each.table.lazy for each in self.inputs)
        self.x.table = replace(first, lazy=self.lazy)
        in_process = not self.lazy and options.out is None
        self.budget = Budget.of(options.memory, in_process)
        self.runner = Runner(self.budget, options.progress, in_process)
        self.store: Any = None
        self.finished = self.keeps_scratch = False
        self._scratch: scratch.Scratch | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: Any, *details: Any) -> None:
        if self.store is not None:
            self.store.close()
        elif self._scratch and self.keeps_scratch and not failure:
            self._scratch.remove_at_exit()
        elif self._scratch:
            self._scratch.folder.remove()

    @property
    def name(self) -> str:
        return "similarity" if self.metric.similarity else "distance"

    @property
    def is_self(self) -> bool:
        return self.x is self.y

    @property
    def tiler(self) -> Tiler:
        return Tiler(self.metric, self.plan)

    def streams(self, each: Input) -> bool:
        """Whether an input is too large to keep, and so has to pass through a piece at a time."""
        return each.stored.streamed and each.stored.nbytes > self.budget.kept and not self.is_self

    def refuse_similarity(self) -> None:
        if self.metric.similarity:
            twin = repr(self.metric.twin) if self.metric.twin else "a distance"
            raise ValueError(
                f"{self.verb} needs a distance, and {self.metric.name} is a similarity. Use {twin}."
            )

    # Pass 1

    def prepare(
        self, suffix: str | None = None, *, stays_lazy: bool = True,
        learn_from: Literal["both", "other"] = "both", moments: Any = None, robust: bool = False,
    ) -> None:  # fmt: skip
        """Run the first pass, unless the result turns out to be at `out` already.

        `moments` asks for statistics that the metric itself does not need.
        """
        options = self.options
        if options.out is not None and suffix is not None:
            self.store = store_for(suffix)(
                options.out, options.overwrite, options.scratch, options.storage_options
            )
            self.store.open()
        self._teachers = self.inputs if learn_from == "both" else [self.y]
        self._wanted = moments
        # A run that may be a repeat looks before it stages anything.
        looking = self.store is not None and self.store.has_history
        self._read(stage=not looking)
        if self.store is not None:
            self.finished = self.store.claim(self._identity())
            if looking and not self.finished:
                self._resume()
        for each in self.inputs:
            if each.survey is None and not self.finished and (questions := self._questions(each)):
                runner = self.runner.local() if self._is_local(each) else self.runner
                each.survey = survey(each.rows, questions, self.plan, runner)
            each.check(self.metric, options.nan_policy == "raise", self.runner)
        if not self.finished:
            self._learn(robust)
        staged = any(scratch.describe(each.stored) for each in self.inputs)
        self.keeps_scratch = staged and stays_lazy and self.lazy
        if staged and self._scratch:
            self._scratch.check_shared()

    def _is_local(self, each: Input) -> bool:
        """Whether its rows are in this process, where a pass over them is best made."""
        pieces = each.stored.labelled(None).pieces
        return each.table.source.is_local or all(isinstance(p.source, np.ndarray) for p in pieces)

    def _read(self, stage: bool) -> None:
        # The rows of a transposed dask DataFrame are features, and must be known to be aligned.
        early = [each for each in self.inputs if each.table.features.shape is None]
        for each in early:
            self._scan(each, stage, None)
        self._configure()
        self._done: list[Input] = []
        by_size = sorted(self.inputs, key=lambda each: each.table.source.size_hint)
        for each in self.inputs if self.access == "search" else by_size:
            if each not in early:
                self._scan(each, stage, self._questions(each))
            self._done.append(each)

    def _configure(self) -> None:
        metric, features = self.metric, self.x.table.features
        self.x.align(
            metric.arrange(features.index), metric.size or features.size, "the fitted metric"
        )
        features = self.x.table.features
        names = metric.features if features.index is None else features.index
        if not self.is_self:
            self.y.align(
                metric.arrange(self.y.table.features.index) if names is None else names,
                features.size,
                "data",
            )
        single = all(each.table.is_float32 for each in self.inputs)
        self.given = {
            name: checked(name, value, features) for name, value in self.parameters.items()
        }
        self.metric = metric.configure(
            **self.given,
            features=names,
            encoding=metric.encoding or self.x.table.encoding,
            size=features.size,
            min_periods=self.options.periods(metric),
            dtype=np.dtype(self.options.dtype or ("float32" if single else "float64")),
        )
        self.plan = Plan(self.budget, features.size, metric.whole_rows)
        if self._wanted and self.plan.holds_covariance:
            self.plan = replace(self.plan, whole_rows=True)
        self.plan.check(metric.name)

    def _questions(self, each: Input) -> Questions | None:
        """What to ask of an input's values; None if nothing calls for reading them."""
        metric = self.metric
        moments = (self._wanted or metric.needs) if each in self._teachers else None
        if moments == "all":
            moments = "covariance" if self.plan.holds_covariance and not metric.omits else "spread"
        if moments == "covariance":
            size = 6 * 8 * self.plan.features**2
            require_memory(
                size,
                f"The covariance of {self.plan.features:,} features",
                "Use fewer, or 'seuclidean'.",
            )
        asked = (
            moments
            or metric.domain
            or self.options.nan_policy == "raise"
            or self.access == "search"
        )
        free = each.table.source.is_frame and not each.table.transposed
        if asked or free or each.table.source.is_local or 0 < logger.level <= logging.INFO:
            return Questions(moments, metric.omits, metric.domain and metric.domain[:2])
        return None

    def _is_reused(self, each: Input) -> bool:
        """Whether several tasks of pass 2 will need each of its pieces."""
        shapes = [other.table.samples.shape for other in self.inputs]
        is_wide = each.table.features.shape is None or each.table.features.size > PANEL
        if self.access == "rows":
            return is_wide and self.metric.whole_rows
        if is_wide:
            side = Plan(self.budget, PANEL + 1, False).side
            one_block = all(
                s and np.prod(s) <= min(side, self.options.rows or side) for s in shapes
            )
            return self.metric.whole_rows or self.access == "search" or not one_block
        if self.is_self or not self._done:
            return self.is_self or self.access == "matrix"
        first = self._done[0].rows
        most = self.plan.batch if self.access == "search" else 4 * self.plan.side
        return first.nbytes > self.budget.kept or len(first) > min(most, self.options.rows or most)

    def _scan(self, each: Input, stage: bool, questions: Questions | None) -> None:
        source, budget = each.table.source, self.budget
        reused = self._is_reused(each)
        durable = self.store is not None and not source.repeatable
        size = (
            np.inf
            if source.length is None
            else source.length * source.columns * source.dtype.itemsize
        )
        if source.is_dask:
            stages = durable or (reused and size > budget.kept) or not source.repeatable
        else:
            stages = source.is_local and budget.cluster and size > budget.gathered
        surveys = questions is not None and source.is_dask and not each.table.transposed
        if not (stages or surveys or source.length is None or self.store is not None):
            each.stored = source.rows()
            return
        labels = (each.table.features if each.table.transposed else each.table.samples).index
        each.take(
            scan(
                source,
                Plan(budget, source.columns, self.metric.whole_rows and not each.table.transposed),
                self.runner.local() if source.is_local else self.runner,
                reused=reused,
                scratch=self._make_scratch() if stage and stages else None,
                durable=durable and stage,
                labels=labels if self.store is not None else None,
                fingerprint=self.store is not None,
                questions=None if each.table.transposed else questions,
            )
        )

    def _make_scratch(self) -> scratch.Scratch:
        if self._scratch is None:
            given = self.options.scratch
            parent = None if given is None else Place.of(given, self.options.storage_options)
            self._scratch = scratch.Scratch.create(
                parent if self.store is None else self.store.scratch
            )
            if given is not None:
                self._scratch.check_shared()
        return self._scratch

    def _learn(self, robust: bool) -> None:
        surveys = [each.survey for each in self._teachers if each.survey]
        wanted = self._wanted or self.metric.needs
        if not self.metric.omits:
            if len(surveys) == len(self._teachers) and all(s.incomplete == s.rows for s in surveys):
                raise ValueError(
                    f"{self._teachers[0].name} has no complete row: each has a missing or infinite "
                    f"value, starting with column {self.x.table.features.name(surveys[0].gap[1])}. "
                    "Drop the empty columns, fill the gaps, or use nan_policy='omit'."
                )
            searched = [each.survey for each in self.inputs if each.survey]
            counted = searched if self.access == "search" else surveys if wanted else []
            if left_out := sum(each.incomplete for each in counted):
                use = "search for neighbours" if self.access == "search" else "statistics"
                _warn(
                    f"{left_out} row(s) with missing or infinite values are left out of the {use}."
                )
        if not wanted:
            return
        self.precision = reduce(np.maximum, (each.table.precision for each in self._teachers))

        def learn() -> Moments:
            moments = reduce(Moments.merge, (each.moments for each in surveys if each.moments))
            if not robust:
                return moments
            runner = self.runner.local() if self._is_local(self.y) else self.runner
            classical, names = Gaussian.of(moments, self.precision), self.y.table.features
            return robust_moments(
                self.y.rows, classical, self.plan, runner, lambda n: f"column {names.name(n)}"
            )

        self.moments = learn() if self.store is None else self.store.remember(learn)
        if self.metric.needs:
            self.metric = self.metric.learn(self.moments, self.precision, self.x.table.nominal)

    # Results on disk

    def _identity(self) -> Identity:
        shuffled = [e.table.source.is_frame and not e.table.source.repeatable for e in self.inputs]
        job = [
            self.verb,
            self.settings,
            self.metric.identity(),
            self.metric.similarity,
            self.metric.dtype.name,
        ]
        ordered = [each.identity(False) for each in self.inputs]
        unordered = [each.identity(any_order) for each, any_order in zip(self.inputs, shuffled)]
        return Identity(digest([job, ordered]), digest([job, unordered]), any(shuffled))

    def _resume(self) -> None:
        """Stage what needs it, or take up the rows that an earlier run staged."""
        store, notes = self.store, json.loads(self.store.recall("staged.json") or "{}")
        unrepeatable = [each for each in self.inputs if not each.table.source.repeatable]
        restored = [
            scratch.restore(notes.get(e.name, []), store.scratch.fs, e.stored) for e in unrepeatable
        ]
        if not unrepeatable or None in restored:
            unrepeatable = []
            store.scratch.remove()
        self._done = []
        for each in self.inputs:
            if each in unrepeatable:
                each.adopt(restored[unrepeatable.index(each)])
            elif each.table.source.is_dask or self.budget.cluster:
                self._scan(each, True, None)
            self._done.append(each)
        if not unrepeatable:
            store.restart_unless(self._identity())

    def begin(self, plan: Any, entries: list[str], size: int) -> Writer:
        given = {
            name: np.asarray(value).tolist() if np.size(value) <= 10_000 else digest(value)
            for name, value in self.given.items()
        }
        recorded = {
            **given,
            **self.settings,
            "nan_policy": self.options.nan_policy,
            "min_periods": self.metric.min_periods,
        }
        about = {"verb": self.verb, "metric": self.metric.name, "parameters": json.dumps(recorded)}
        writer = self.store.begin(about, plan, entries, size)
        staged = {each.name: scratch.describe(each.stored) for each in self.inputs}
        self.store.note("staged.json", json.dumps(staged).encode())
        return writer

    # Pass 2, for results that come in blocks of rows

    def grid(self, rows: int, whole: bool = False) -> Grid:
        """Blocks of `chunks=` rows, or else of at most `rows`, in the shape of the samples.

        They follow the pieces of a streamed input, unless those are to be kept `whole`.
        """
        own, shape = self.x.rows, self.x.table.samples.shape or ()
        if self.options.rows or whole or (len(shape) != 1 and self.store is None):
            return Grid.regular(
                shape if self.store is None else (len(own),), self.options.rows or rows
            )
        return Grid((tuple(cut.stop - cut.start for cut in own.cuts(0, rows)),))

    def strips(
        self, grid: Grid, make: Callable[[slice], Call], empty: pd.DataFrame, title: str
    ) -> Strips:
        calls = [make(span) for _, span, _ in grid]
        return Strips(grid, calls if self.lazy else self.runner.run(calls, title), empty)


def _warn(message: str) -> None:
    """From the user's own line, however deep the call."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("chunkdist."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, level)
