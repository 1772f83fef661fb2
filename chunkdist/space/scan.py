"""The first read of a source: its length and labels, and where each partition will be read from.

A small partition is gathered. A large one is left to be computed again if it is needed once and
comes out the same, and is staged otherwise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from chunkdist.containers.keys import Groups
from chunkdist.loops.sparse_rows import SparseRows, Values
from chunkdist.rows import labels as row_labels
from chunkdist.rows.included import Included
from chunkdist.rows.labels import LabelType, is_row_number, join_labels
from chunkdist.rows.partitions import Extent, InMemory, Partition, Streamed
from chunkdist.rows.rows import WORD, Rows, as_float
from chunkdist.rows.source import Contents, Source
from chunkdist.rows.staging import StagedLabels, StagedSparse, StagedValues, stage
from chunkdist.runtime.grid import ranges
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import LONG, Sizes
from chunkdist.runtime.tasks import Call, shared, tree
from chunkdist.space.survey import Survey, SurveyRequest, survey_rows
from chunkdist.storage.scratch import Scratch

INDEX_BYTES = 2**27  # Labels up to this size become an index, whatever `memory=` is.


@dataclass(frozen=True)
class SizeLimits:
    """What to do with a source's partitions, by the size in bytes of all of them."""

    gather_up_to: float
    stage_above: float
    scratch: Scratch


class PartitionReport(NamedTuple):
    """What a task tells the calling process about one partition."""

    shape: tuple[int, ...]
    values: Values | StagedValues | StagedSparse | None = None
    """The values, or where they are staged; None if they are left to be computed again."""
    labels: pd.Index | StagedLabels | None = None
    label_type: LabelType | None = None
    gathered_labels: pd.Index | None = None
    """The labels once more, if they are few or take no room."""
    only_counts: bool = False
    checksum: int | None = None
    keys: Mapping[str, np.ndarray | StagedValues] | None = None
    entries: int | None = None
    included: Included | None = None


class Seen(NamedTuple):
    """What is merged across partitions."""

    survey: Survey | None
    may_have_gaps: bool
    groups: Mapping[str, Groups]

    def followed_by(self, other: "Seen") -> "Seen":
        return Seen(
            self.survey and other.survey and self.survey.followed_by(other.survey),
            self.may_have_gaps or other.may_have_gaps,
            {role: own.merge(other.groups[role]) for role, own in self.groups.items()},
        )


class Scanned(NamedTuple):
    """A source after its first read."""

    rows: Rows
    gathered_labels: pd.Index | None
    seen: Seen
    included: Included | None
    is_renumbered: bool = False


def fits_an_index(count: int, label_type: LabelType, sizes: Sizes) -> bool:
    most_bytes = max(INDEX_BYTES, sizes.budget.max_resident_bytes)
    return count <= row_labels.GATHERED_LABELS and count * label_type.bytes_each <= most_bytes


def _as_range(labels: pd.Index) -> pd.Index:
    """Consecutive integers as a RangeIndex, which takes no room."""
    if len(labels) and labels.dtype == np.int64 and not isinstance(labels, pd.RangeIndex):
        run = pd.RangeIndex(labels[0], int(labels[0]) + len(labels), name=labels.name)
        return run if labels.equals(run) else labels
    return labels


def _only_counts(labels: pd.Index) -> bool:
    """Whether labels count from 0, and perhaps again: dask joins small files into one partition."""
    if labels.name is not None or labels.dtype != np.int64 or labels[0] != 0:
        return False
    if isinstance(labels, pd.RangeIndex):
        return is_row_number(labels)
    values = labels.to_numpy()
    return bool(((np.diff(values) == 1) | (values[1:] == 0)).all())


def _checksum(values: Values) -> int:
    assert isinstance(values, np.ndarray)  # Only DataFrames have labels to keep in step.
    return xxh3_64_intdigest(np.ravel(values, "K").data)


def _unchanged(contents: Contents, shape: tuple[int, ...], checksum: int | None) -> Contents:
    values = contents.values
    if values.shape != shape or (checksum is not None and checksum != _checksum(values)):
        raise ValueError(
            "A partition of the input changed since the first pass, so its rows and labels "
            "would no longer match. Call again if the files were rewritten; if the input is "
            "random or unordered, save it first (to_parquet) and read that."
        )
    return contents


def _place(
    contents: Contents, dtype: np.dtype, limits: SizeLimits, partitions: int, sizes: Sizes
) -> PartitionReport:
    """Each partition judges the size of the whole by its own."""
    values, labels, keys, _, included = contents
    if 0 in values.shape:
        return PartitionReport(
            values.shape, label_type=None if labels is None else LabelType.of(labels)
        )
    report = PartitionReport(values.shape)
    if isinstance(values, SparseRows):
        report = report._replace(entries=values.entries_per_row)
    elif type(values) is not np.ndarray:
        values = as_float(values, dtype)
    if values.nbytes * partitions <= limits.gather_up_to:
        is_view = isinstance(values, np.ndarray) and values.base is not None
        report = report._replace(values=np.copy(values) if is_view else values)  # type: ignore[arg-type]
    elif values.nbytes * partitions > limits.stage_above:
        report = report._replace(values=stage(values, limits.scratch))
    if keys:
        fit = sum(each.nbytes for each in keys.values()) * partitions <= limits.gather_up_to
        staged = {} if fit else {r: StagedValues.write(w, limits.scratch) for r, w in keys.items()}
        report = report._replace(keys=staged or keys)
    if included is not None:
        fit = included.memory_usage(deep=True).sum() * partitions <= limits.gather_up_to
        report = report._replace(included=Included.of(included, None if fit else limits.scratch))
    if labels is None:
        return report
    labels = _as_range(labels)
    label_bytes = labels.memory_usage(deep=True) * partitions
    label_type = LabelType.of(labels)
    if label_bytes <= limits.gather_up_to:
        report = report._replace(labels=labels)
    elif label_bytes > limits.stage_above or (
        report.values is not None and limits.stage_above < np.inf
    ):
        report = report._replace(labels=StagedLabels.write(labels, limits.scratch))
    is_light = isinstance(labels, pd.RangeIndex) or fits_an_index(
        len(labels) * partitions, label_type, sizes
    )
    return report._replace(
        label_type=label_type,
        gathered_labels=labels if is_light else None,
        only_counts=_only_counts(labels),
        checksum=_checksum(values) if report.values is None or report.labels is None else None,
    )


def _place_and_survey(
    contents: Contents,
    dtype: np.dtype,
    limits: SizeLimits,
    partitions: int,
    request: SurveyRequest | None,
    sizes: Sizes,
) -> tuple[PartitionReport, Seen]:
    pa.default_memory_pool().release_unused()  # It would sit on what reading Parquet took.
    report = _place(contents, dtype, limits, partitions, sizes)
    values = contents.values
    survey = survey_rows(Rows.of(values, dtype), request, sizes) if request else None
    is_complete = not request and type(values) is np.ndarray and np.isfinite(values).all()
    return report, Seen(survey, not is_complete, contents.groups or {})


def _partition(extent: Extent, kept: object, again: Call[Contents], field: str) -> Partition:
    if kept is None:
        return Streamed(extent, Call(attrgetter(field), again))
    return (InMemory if isinstance(kept, Values | pd.Index) else Partition)(extent, kept)  # type: ignore[arg-type]


def _keys(reports: list[PartitionReport]) -> dict[str, Rows]:
    found = [report.keys for report in reports if report.keys]
    return {
        role: Rows.end_to_end([Rows.of(each[role], WORD) for each in found])
        for role in (found[0] if found else ())
    }


def _run(steps: list[Call], source: Source, runner: Runner) -> tuple[list[PartitionReport], Seen]:
    if source.is_dask and source.length is not None and not source.is_sparse:
        runner = runner.reading(source.rows().streamed_partition_bytes)
    elif (
        source.is_dask
        and source.is_repeatable
        and runner.budget.threads > 2
        and not runner.budget.is_remote
    ):
        # Only a partition that has been read shows how many the threads can hold at once.
        steps[0] = shared(first := runner.run(steps[:1], "Reading")[0])
        rows, columns = first[0].shape
        label_bytes = first[0].label_type.bytes_each if first[0].label_type else 0
        columns = 2 * (first[0].entries or 0) or columns
        runner = runner.reading(rows * (columns * source.dtype.itemsize + label_bytes))
    reports: list[Call] = [Call(itemgetter(0), step) for step in steps]
    seen = tree(Seen.followed_by, [Call(itemgetter(1), step) for step in steps])
    results = runner.run([*reports, seen], "Reading")
    pa.default_memory_pool().release_unused()
    return results[:-1], results[-1]


def scan(
    source: Source,
    limits: SizeLimits,
    request: SurveyRequest | None,
    sizes: Sizes,
    runner: Runner,
) -> Scanned:
    """Read every partition once, and survey it on the way if it holds whole rows."""
    reads = source.reads(sizes)
    width = reads.shape[1]
    request = request if width == 1 and sizes.layout is not LONG else None
    steps = [
        Call(_place_and_survey, read, source.dtype, limits, reads.size, request, sizes, work=1)
        for read in reads.flat
    ]
    reports, seen = _run(steps, source, runner)

    down = ranges(report.shape[0] for report in reports[::width])
    across = ranges(report.shape[1] for report in reports[:width])
    values, labels, filled = [], [], []
    for ((r, c), read), report in zip(np.ndenumerate(reads), reports):
        if down[r] and across[c]:
            filled.append(report)
            again = Call(_unchanged, read, report.shape, report.checksum)
            values.append(_partition((down[r], across[c]), report.values, again, "values"))
            if report.label_type:
                labels.append(_partition((down[r],), report.labels, again, "labels"))
    label_types = [report.label_type for report in filled or reports if report.label_type]
    label_type = LabelType.common(label_types) if label_types else None
    rows = Rows(
        range(down[-1].stop), range(source.columns), source.dtype, values, labels, label_type
    )
    if source.is_sparse:
        entries = np.reshape([report.entries or 0 for report in reports], reads.shape)
        rows = replace(rows, entries=max(1, int(entries.sum(axis=1).max())))
    rows = rows.with_keys(_keys(filled))
    pieces = [report.included for report in filled if report.included]
    scanned = Scanned(rows, None, seen, Included.end_to_end(pieces) if pieces else None)
    if not label_type:
        return scanned
    if labels and all(report.only_counts for report in filled):
        index, restarts = pd.RangeIndex(len(rows)), not is_row_number(filled[0].gathered_labels)
        return scanned._replace(
            rows=rows.with_labels(index),
            gathered_labels=index,
            is_renumbered=restarts or len(filled) > 1,
        )
    indexes = [each.gathered_labels for each in filled if each.gathered_labels is not None]
    if len(indexes) == len(filled):
        return scanned._replace(gathered_labels=join_labels(indexes or [label_type.empty]))
    return scanned._replace(gathered_labels=gather_index(rows, sizes, runner))


def gather_index(rows: Rows, sizes: Sizes, runner: Runner) -> pd.Index | None:
    """The labels, unless they are too many to bring to this process."""
    if not rows.label_type or not fits_an_index(len(rows), rows.label_type, sizes):
        return None
    labels = rows.only_labels()
    cuts = [slice(each.rows.start, each.rows.stop) for each in rows.label_partitions]
    calls = [Call(Rows.labels, labels[cut].deferred(), work=1) for cut in cuts]
    return join_labels(runner.run(calls, "Labels"))
