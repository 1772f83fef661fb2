"""One input of a job: its table, its rows once loaded, and what the first pass found."""

import logging
from dataclasses import dataclass

import pandas as pd

from chunkdist.containers.table import Table, matching
from chunkdist.metrics import Metric
from chunkdist.prepare.fingerprint import Fingerprint
from chunkdist.prepare.scan import is_row_number
from chunkdist.prepare.survey import Survey
from chunkdist.rows.rows import Rows
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call

logger = logging.getLogger("chunkdist")


@dataclass(eq=False)
class Input:
    name: str
    """The argument that it came in."""
    table: Table
    stored: Rows = None  # type: ignore[assignment]
    """As the source has them, before any transposing; None until loaded."""
    survey: Survey | None = None
    fingerprint: Fingerprint | None = None

    def refuse_empty(self) -> None:
        for axis, what in ((self.table.samples, "rows"), (self.table.features, "features")):
            if axis.shape is not None and not axis.size:
                raise ValueError(f"{self.name} has no {what}. Check how it was read or filtered.")

    @property
    def rows(self) -> Rows:
        rows, index = self.stored, self.table.samples.index
        if self.table.transposed:
            return rows.transposed().labelled(index)
        return rows if rows.has_labels else rows.labelled(index)

    @property
    def label_hash(self) -> int | None:
        """Of the labels of the source's rows, in order; None if they only count from 0."""
        index = self.table.down.index
        if is_row_number(index) or (index is None and not self.stored.has_labels):
            return None
        if self.table.source.is_frame and self.fingerprint:
            return self.fingerprint.labels
        return Fingerprint.of_labels(index).labels

    def align(self, names: pd.Index | None, size: int, to: str) -> None:
        """Put the features in the order of `names`, where both sides have names."""
        own, order = self.table.features, None
        if names is not None and own.index is not None:
            order = matching(own.index, names, self.name, to)
        if own.size != size:
            raise ValueError(
                f"{self.name} has {own.size} features and {to} has {size}. Give both the same ones."
            )
        if order is None:
            return
        if self.stored is None:
            self.table = self.table.reordered(order)
        elif self.stored.in_memory:  # A transposed dask DataFrame, loaded to learn its labels.
            self.stored = Rows.of(self.stored.read()[order], self.stored.dtype)
            self.table = self.table.with_order(self.table.source, order)
        else:
            raise self.out_of_order(to)

    def out_of_order(self, to: str) -> ValueError:
        return ValueError(
            f"The rows of {self.name} are not labelled like those of {to}, in the same order, "
            "and are too many to align. Give both the same index, and sort by it."
        )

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
                "Fill or drop it, or choose another nan_policy=."
            )
        if survey and survey.stray and metric.domain:
            raise ValueError(
                f"{self.name} is out of range in column {features.name(survey.stray[1])}, row "
                f"{self._row_name(survey.stray[0], runner)}: {metric.domain[2]}. Fix that value, "
                "or choose other columns."
            )
        facts = {"rows": self.table.samples.size, "features": features.size}
        facts["incomplete"] = survey and survey.incomplete  # type: ignore[assignment]
        logger.info(
            "%(rows)s rows, %(features)s features, %(incomplete)s with gaps", facts, extra=facts
        )
