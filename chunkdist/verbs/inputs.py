"""One input of a job, from its container to rows that tasks can read."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.containers.table import Table, matching
from chunkdist.engine.calls import Call, Runner
from chunkdist.engine.fingerprint import Fingerprint
from chunkdist.engine.rows import Rows
from chunkdist.engine.scan import Scanned
from chunkdist.engine.survey import Survey
from chunkdist.metrics import Metric

logger = logging.getLogger("chunkdist")


@dataclass(eq=False)
class Input:
    name: str
    """The argument that it came in."""
    table: Table
    stored: Rows = field(init=False)
    """As the source has them, before any transposing."""
    survey: Survey | None = None
    fingerprint: Fingerprint | None = None

    def __post_init__(self) -> None:
        self._refuse_empty()

    def _refuse_empty(self) -> None:
        for axis, what in ((self.table.samples, "rows"), (self.table.features, "features")):
            if axis.shape is not None and not axis.size:
                raise ValueError(f"{self.name} has no {what}. Check how it was read or filtered.")

    def take(self, scanned: Scanned) -> None:
        self.table, self.stored = self.table.counted(scanned.rows), scanned.rows
        self.survey = scanned.survey or self.survey
        self.fingerprint = scanned.fingerprint or self.fingerprint
        self._refuse_empty()

    def adopt(self, rows: Rows) -> None:
        """Go on with an earlier run's copy of the same rows, in that run's order."""
        axis = self.table.features if self.table.transposed else self.table.samples
        if self.table.source.is_frame:
            if axis.index is not None and rows.has_labels:
                rows = rows.labelled(rows.labels())
            if not rows.has_labels:
                rows = rows.labelled(axis.index)
            name = "features" if self.table.transposed else "samples"
            self.table = replace(self.table, **{name: replace(axis, index=rows.index)})
        self.stored = rows

    @property
    def rows(self) -> Rows:
        rows, index = self.stored, self.table.samples.index
        if self.table.transposed:
            return rows.transposed().labelled(index)
        return rows if rows.has_labels else rows.labelled(index)

    def align(self, names: pd.Index | None, size: int, to: str) -> None:
        """Put the features in the order of `names`, where both sides have names."""
        own = self.table.features
        order = (
            None
            if names is None or own.index is None
            else matching(own.index, names, self.name, to)
        )
        if own.size != size:
            raise ValueError(
                f"{self.name} has {own.size} features and {to} has {size}. Give both the same ones."
            )
        if order is None:
            return
        if hasattr(self, "stored"):  # A transposed dask DataFrame, whose labels came with its scan.
            if not all(
                isinstance(piece.source, np.ndarray | pd.Index) for piece in self.stored.pieces
            ):
                raise ValueError(
                    f"The rows of {self.name} are not in the order of {to}. Sort both by index."
                )
            self.stored = Rows.of(self.stored.read()[order], self.stored.dtype)
            self.table = self.table.with_order(self.table.source, order)
        else:
            self.table = self.table.reordered(order)

    def identity(self, any_order: bool) -> list[Any]:
        """Its values and labels, the same whichever container and chunks they came in."""
        table, prints = self.table, self.fingerprint
        assert prints is not None
        down, across = (
            (table.features, table.samples) if table.transposed else (table.samples, table.features)
        )
        counts = down.index is None and not self.stored.has_labels
        counts |= down.index is not None and down.index.equals(pd.RangeIndex(down.size))
        if any_order:
            content = [prints.any_order if counts else prints.any_order_labelled]
        else:
            content = [prints.values, None if counts else prints.labels]
        coords = {
            name: pd.Index(each.to_numpy().ravel()) for name, each in table.samples.coords.items()
        }
        return [
            content,
            table.samples.dims,
            down.shape,
            across.shape,
            across.index,
            coords,
            table.transposed,
        ]

    def _row_name(self, position: int, runner: Runner) -> str:
        rows = self.rows
        if self.table.samples.index is not None or not rows.has_labels:
            return self.table.samples.name(position)
        label = Call(Rows.labels, rows.only_labels()[position : position + 1].deferred())
        return repr(runner.run([label], "Reading")[0].tolist()[0])

    def check(self, metric: Metric, refuse_gaps: bool, runner: Runner) -> None:
        """Refuse what the survey found, and log it."""
        survey, features = self.survey, self.table.features
        if survey and survey.gap and refuse_gaps:
            raise ValueError(
                f"{self.name} has a missing or infinite value in row "
                f"{self._row_name(survey.gap[0], runner)}, column {features.name(survey.gap[1])}. "
                "Fill or drop it, or choose another nan_policy."
            )
        if survey and survey.stray and metric.domain:
            raise ValueError(
                f"{self.name} is out of range in column {features.name(survey.stray[1])}, row "
                f"{self._row_name(survey.stray[0], runner)}: {metric.domain[2]}. Fix that value, "
                "or choose other columns."
            )
        facts = {
            "rows": self.table.samples.size,
            "features": features.size,
            "incomplete": survey and survey.incomplete,
        }
        logger.info(
            "%(rows)s rows, %(features)s features, %(incomplete)s with gaps", facts, extra=facts
        )
