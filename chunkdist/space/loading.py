"""Decide, for each input, whether to gather it, stream it or stage it."""

import math
from dataclasses import dataclass, replace

from chunkdist.containers.spooling import Spooler
from chunkdist.containers.streams import from_arrow, is_stream
from chunkdist.containers.table import Table
from chunkdist.rows.labels import LabelType
from chunkdist.rows.rows import Rows
from chunkdist.rows.staging import with_staged_labels
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.sizes import LONG, PANEL, RowLayout, Sizes
from chunkdist.space.inputs import Input
from chunkdist.space.request import Request
from chunkdist.space.scan import SizeLimits, scan
from chunkdist.space.survey import SurveyRequest
from chunkdist.storage.scratch import Scratch


def with_streams_read(request: Request, scratch: Scratch) -> Request:
    """The request with DataFrames in place of Arrow streams, which may be read only once."""
    data, other, resources = request.data, request.other, request.resources
    if not (is_stream(data) or is_stream(other)):
        return request
    is_a_large_job = resources.chunks is not None or resources.out is not None
    # A verb such as `moments` has neither option, and takes chunked input as it takes any.
    is_bounded = is_a_large_job or (request.needs.at_once and resources.memory is not None)
    memory, progress = resources.memory_bytes, resources.progress
    spooler = Spooler(memory, lambda: scratch, progress) if is_bounded else None
    wanted = request.selection.wanted_columns
    frame = from_arrow(data, wanted, spooler)
    return replace(
        request,
        data=frame,
        other=frame if other is data else from_arrow(other, wanted, spooler),
        selection=replace(request.selection, is_from_a_stream=is_stream(data)),
    )


@dataclass(frozen=True, eq=False)
class Loader:
    """What turns a call's tables into inputs."""

    request: Request
    runner: Runner
    scratch: Scratch
    is_lazy: bool

    def load_all(self, tables: list[Table], surveys: list[SurveyRequest | None]) -> list[Input]:
        """Load all inputs. If the first to be read is small, the second can stream past it."""
        order = list(range(len(tables)))
        if self.request.needs.schedule.shorter_input_first:
            order.sort(key=lambda n: tables[n].source.likely_length)
        names, loaded = self.request.names, dict[int, Input]()
        for n in order:
            earlier = next((each.rows for each in loaded.values()), None)
            is_reused = tables[n].source.is_dask and self._is_reused(tables[n], earlier, tables)
            loaded[n] = self.load(names[n], tables[n], surveys[n], is_reused)
        return [loaded[n] for n in sorted(loaded)]

    def _sizes(self, features: int, whole_rows: bool) -> Sizes:
        layout = RowLayout.of(features, whole_rows=whole_rows)
        return Sizes(self.runner.budget, features, layout, self.request.resources.block_rows)

    def _is_reused(self, table: Table, earlier: Rows | None, tables: list[Table]) -> bool:
        # The rows of a dask DataFrame may be features, and are then likely to be many.
        features = PANEL + 1 if table.features.shape is None else table.features.size
        sizes = self._sizes(features, whole_rows=False)
        has_groups = bool(self.request.selection.leading_dims)
        if (
            has_groups
            or self.request.needs.rounds
            or table.source.is_sparse
            or (sizes.layout is LONG and self.request.metric.family.whole_rows)
        ):
            return True
        lengths = [None if each.samples.shape is None else each.samples.size for each in tables]
        return self.request.needs.schedule.reuses(earlier, lengths, sizes)

    def _limits(self, table: Table, is_reused: bool) -> SizeLimits:
        source, budget = table.source, self.runner.budget
        gather = budget.max_gather_bytes
        if not source.is_dask:
            is_sent = source.is_local and budget.is_remote
            if is_sent and self._bytes_to_send(table) > gather:
                return SizeLimits(0, 0, self.scratch)
            return SizeLimits(math.inf, math.inf, self.scratch)
        if source.is_shuffled and self.request.resources.out is not None:
            return SizeLimits(0, 0, self.scratch)  # So that a later run can have the same order.
        if not source.is_repeatable:
            return SizeLimits(gather, gather, self.scratch)
        return SizeLimits(
            gather, budget.max_resident_bytes if is_reused else math.inf, self.scratch
        )

    @staticmethod
    def _bytes_to_send(table: Table) -> float:
        index = table.source_axis.index
        label_bytes = 0 if index is None else len(index) * (LabelType.of(index).bytes_each - 8)
        return table.source.most_bytes + label_bytes

    def load(
        self, name: str, table: Table, survey: SurveyRequest | None = None, is_reused: bool = False
    ) -> Input:
        """Load one input, and read its source only if something calls for that."""
        corpus = self.request.other
        if self.request.has_an_index and table is corpus.table and not self.runner.budget.is_remote:
            return corpus
        source, limits = table.source, self._limits(table, is_reused)
        survey = None if table.is_transposed or source.is_sparse else survey
        has_keys = any(key.words is None for key in table.keys.values())
        may_stage = source.most_bytes > limits.stage_above or has_keys
        # An open file cannot be sent to a worker, however small it is.
        is_unsendable = (
            source.is_local and self.runner.budget.is_remote and not source.rows().is_in_memory
        )
        is_unknown = source.length is None or (source.is_dask and (survey or source.is_sparse))
        if source.length == 0 or not (may_stage or is_unsendable or is_unknown):
            is_copied = self.is_lazy and source.is_in_memory
            return Input(name, table, source.copied_rows() if is_copied else source.rows())
        if not may_stage:  # A large partition would take the whole for larger than it is.
            limits = replace(limits, stage_above=math.inf)
        else:
            self.scratch.create()
            if self.request.resources.scratch is not None:
                self.scratch.require_shared()
        sizes = self._sizes(
            source.columns, self.request.metric.family.whole_rows and not table.is_transposed
        )
        runner = self.runner.local() if source.is_local else self.runner
        rows, index, seen, included, is_renumbered = scan(source, limits, survey, sizes, runner)
        keys = {
            role: replace(key, groups=seen.groups.get(role, key.groups))
            for role, key in table.keys.items()
        }
        table = replace(table, keys=keys, included=included or table.included)
        own_index = table.samples.index
        if source.length is None:
            table = table.counted(len(rows), index, is_renumbered)
        elif may_stage and source.is_local and not table.is_transposed and own_index is not None:
            most = sizes.labels_block(LabelType.of(own_index).bytes_each)
            rows = with_staged_labels(rows, own_index, self.scratch, most)
        rows = replace(rows, scratch=self.scratch)
        return Input(name, table, rows, seen.survey, may_have_gaps=seen.may_have_gaps)
