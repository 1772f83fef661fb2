"""What every verb does first: unwrap its inputs, read them once, and fit the metric."""

import inspect
import logging
import warnings
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self

import numpy as np

from chunkdist.containers import unwrap_all
from chunkdist.containers.parameters import checked
from chunkdist.containers.selection import Selection
from chunkdist.metrics import lookup
from chunkdist.prepare import resuming
from chunkdist.prepare.inputs import Input, logger
from chunkdist.prepare.loading import Access, Loader
from chunkdist.prepare.robust import robust_moments
from chunkdist.prepare.scan import is_row_number
from chunkdist.prepare.survey import Questions, survey
from chunkdist.runtime.budget import CELL_BYTES, Budget, Grid, Plan, require_memory
from chunkdist.runtime.runner import Runner
from chunkdist.stats.gaussian import Gaussian
from chunkdist.stats.moments import Moments
from chunkdist.storage.store import Writer, store_for
from chunkdist.tiles.loop import Tiler
from chunkdist.verbs.options import Options


class Job:
    """Use it in a ``with`` block, which clears away scratch and locks, and call `prepare`.

    `settings` are the verb's own arguments, such as k.
    """

    def __init__(
        self, verb: str, access: Access, data: Any, metric: Any, other: Any, options: Options,
        other_name: str = "other", **settings: Any,
    ) -> None:  # fmt: skip
        self.verb, self.options, self.settings = verb, options, settings
        self.metric = lookup(metric)
        self.parameters = options.parameters(self.metric)
        selection = Selection(
            options.columns, options.label, options.numeric_only, options.between == "columns",
            options.dim, self.metric.mixed, encoding=self.metric.encoding,
        )  # fmt: skip
        first, *second = unwrap_all(data, other, selection)
        self.inputs = [Input("data", first), *(Input(other_name, table) for table in second)]
        for each in self.inputs:
            each.refuse_empty()
        self.x, self.y, self.is_self = self.inputs[0], self.inputs[-1], other is None
        self.lazy = options.chunks is not None or any(each.table.lazy for each in self.inputs)
        self.x.table = replace(first, lazy=self.lazy)
        in_process = not self.lazy and options.out is None
        self.budget = Budget.of(options.memory, in_process)
        self.runner = Runner(self.budget, options.progress, in_process)
        self.loader = Loader(self.inputs, access, self.metric.whole_rows, options, self.runner)
        self.searches = access in ("segments", "whole")
        self.store: Any = None
        self.finished = self.stays_lazy = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: Any, *details: Any) -> None:
        self.loader.close(still_needed=self.stays_lazy and not failure)
        if self.store:
            self.store.close()

    @property
    def name(self) -> str:
        return "similarity" if self.metric.similarity else "distance"

    @property
    def tiler(self) -> Tiler:
        return Tiler(replace(self.metric, features=None, encoding=None), self.plan)

    def refuse_similarity(self) -> None:
        if self.metric.similarity:
            twin = repr(self.metric.twin) if self.metric.twin else "a distance"
            raise ValueError(
                f"{self.verb} needs a distance, and {self.metric.name} is a similarity. Use {twin}."
            )

    def prepare(
        self, suffix: str | None = None, *, lazy: bool = False,
        learn_from: Literal["both", "other"] = "both", moments: bool = False, robust: bool = False,
    ) -> None:  # fmt: skip
        """Run the first pass, or find that the result is at `out` already.

        `suffix` is the format for `out`, and `lazy` says that the verb can return a lazy result.
        `moments` asks for all statistics, whatever the metric needs.
        """
        options, self.stays_lazy = self.options, lazy and self.lazy
        self._teachers, self._wants_all = self.inputs if learn_from == "both" else [self.y], moments
        if options.out is not None and suffix is not None:
            settings = options.overwrite, options.scratch, options.storage_options
            self.store = store_for(suffix)(options.out, *settings)
            self.store.open()
            self.loader.home = self.store.scratch
        # A run that may be a repeat looks before it stages anything.
        looks_first = bool(self.store) and self.store.has_history
        self._load(stage=not looks_first)
        if self.store:
            metric = self.metric
            job = [self.verb, self.settings, metric.identity(), self.name, metric.dtype.name]
            self.finished = self.store.claim(resuming.identity(job, self.inputs))
            if looks_first and not self.finished:
                resuming.reload(job, self.loader, self.store)
        if self.loader.scratch and self.loader.has_staged:
            self.loader.scratch.check_shared()
        for each in self.inputs:
            if not (each.survey or self.finished) and (questions := self._questions(each)):
                each.survey = survey(each.rows, questions, self.plan, self.loader.runner_for(each))
            each.check(self.metric, options.nan_policy == "raise", self.runner)
        if not self.finished:
            self._account_for_gaps()
            self._learn(robust)

    def _load(self, stage: bool) -> None:
        # The rows of a transposed dask DataFrame are features, and must be known to be aligned.
        for each in self.inputs:
            if each.table.features.shape is None:
                self.loader.load(each, None, stage)
        self._align()
        self._configure()
        for each in self.loader.order:
            if each.stored is None:
                self.loader.load(each, self._questions(each), stage)
        if not self.is_self and (self.verb == "paired" or self.x.table.transposed):
            self._refuse_unmatched_rows()

    def _align(self) -> None:
        names, size = self.metric.features, self.metric.size
        for each, to in zip(self.inputs, ("the fitted metric", "data")):
            each.align(names, size := size or each.table.features.size, to)
            names = each.table.features.index if names is None else names
        self.metric = replace(self.metric, features=names)

    def _refuse_unmatched_rows(self) -> None:
        """Where the two sources' rows go together, they must be known to be in the same order."""
        tables = [each.table for each in self.inputs]
        if all(t.source.is_shuffled and is_row_number(t.down.index) for t in tables):
            raise ValueError(
                "data and other both come out of a shuffle, merge or sort, which may order them "
                "differently, and have no labels to match rows by. Take both from one DataFrame "
                "after calling persist() on it."
            )
        labelled = [e.table.down.index is not None or e.stored.has_labels for e in self.inputs]
        is_unaligned = tables[0].transposed and any(t.features.index is None for t in tables)
        if is_unaligned and all(labelled) and self.x.label_hash != self.y.label_hash:
            raise self.y.out_of_order("data")

    def _configure(self) -> None:
        metric, features = self.metric, self.x.table.features
        single = all(each.table.is_float32 for each in self.inputs)
        self.parameters = {k: checked(k, value, features) for k, value in self.parameters.items()}
        self.metric = metric.configure(
            **self.parameters,
            encoding=metric.encoding or self.x.table.encoding,
            size=features.size,
            min_periods=self.options.periods(metric),
            dtype=np.dtype(self.options.dtype or ("float32" if single else "float64")),
        )
        self.plan = Plan(self.budget, features.size, metric.whole_rows)
        self._statistics = self.metric.needs
        if self._wants_all:
            self.plan = replace(self.plan, whole_rows=self.plan.holds_covariance)
            whole = self.plan.holds_covariance and not self.metric.omits
            self._statistics = "covariance" if whole else "spread"
        if self._statistics == "covariance":
            what = f"The covariance of {features.size:,} features"
            require_memory(CELL_BYTES * features.size**2, what, "Use fewer, or 'seuclidean'.")
        self.plan.check(metric.name)

    def _questions(self, each: Input) -> Questions | None:
        """What to ask of an input's values; None if nothing calls for reading them."""
        metric, source = self.metric, each.table.source
        moments = self._statistics if each in self._teachers else None
        needed = moments or metric.domain or self.searches or self.options.nan_policy == "raise"
        is_cheap = source.is_local or (source.is_frame and not each.table.transposed)
        if needed or is_cheap or logging.NOTSET < logger.level <= logging.INFO:
            return Questions(moments, metric.omits, metric.domain and metric.domain[:2])
        return None

    def _account_for_gaps(self) -> None:
        if self.metric.omits:
            return
        surveys = [each.survey for each in self._teachers]
        if all(each and each.incomplete == each.rows for each in surveys):
            column = self.x.table.features.name(surveys[0].gap[1])  # type: ignore[union-attr,index]
            raise ValueError(
                f"{self._teachers[0].name} has no complete row: each has a missing or infinite "
                f"value, the first in column {column}. Drop the empty columns, fill the gaps, or "
                "use nan_policy='omit'."
            )
        counted = self.inputs if self.searches else self._teachers if self._statistics else []
        if left_out := sum(each.survey.incomplete for each in counted if each.survey):
            use = "search for neighbours" if self.searches else "statistics"
            _warn(f"{left_out} row(s) with missing or infinite values are left out of the {use}.")

    def _learn(self, robust: bool) -> None:
        if not self._statistics:
            return
        self.precision = reduce(np.maximum, (each.table.precision for each in self._teachers))

        def learn() -> Moments:
            parts: list[Any] = [each.survey and each.survey.moments for each in self._teachers]
            moments = reduce(Moments.merge, parts)
            if not robust:
                return moments
            classical, runner = Gaussian.of(moments, self.precision), self.loader.runner_for(self.y)
            return robust_moments(
                self.y.rows, classical, self.plan, runner, self.y.table.features.name
            )

        self.moments = self.store.remember(learn) if self.store else learn()
        if self.metric.needs:
            self.metric = self.metric.learn(self.moments, self.precision, self.x.table.nominal)

    def begin(self, plan: Any, entries: list[str], size: int) -> Writer:
        """Start or resume writing about `size` bytes to `out`."""
        gaps = {"nan_policy": self.options.nan_policy, "min_periods": self.metric.min_periods}
        parameters = resuming.record(self.parameters | self.settings | gaps)
        about = {"verb": self.verb, "metric": self.metric.name, "parameters": parameters}
        writer = self.store.begin(about, plan, entries, size)
        resuming.note_staged(self.inputs, self.store)
        return writer

    def grid(self, rows: int, regular: bool = False) -> Grid:
        """Blocks of the first input: of `chunks=` rows, or else of at most `rows`.

        Unless `regular`, they follow the pieces of a streamed input.
        """
        own = self.x.rows
        shape = (len(own),) if self.store else self.x.table.samples.shape or ()
        if regular or self.options.rows or len(shape) != 1:
            return Grid.regular(shape, self.options.rows or rows)
        return Grid((tuple(cut.stop - cut.start for cut in own.cuts(0, rows)),))


def _warn(message: str) -> None:
    """From the user's own line, however deep the call."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("chunkdist."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, level)
