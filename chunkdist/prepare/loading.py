"""Decide, for each input, whether to gather it, stream it or stage it; and own the scratch."""

import math
from dataclasses import dataclass, field
from typing import Literal

from chunkdist.prepare.inputs import Input
from chunkdist.prepare.scan import Keeping, gather_labels, scan
from chunkdist.prepare.survey import Questions
from chunkdist.rows.rows import Rows
from chunkdist.rows.staging import Scratch, is_staged
from chunkdist.runtime.budget import PANEL, Plan
from chunkdist.runtime.runner import Runner
from chunkdist.storage.location import Place
from chunkdist.verbs.options import Options

Access = Literal["blocks", "segments", "whole", "once"]
"""How pass 2 reads: each block of one input against each of the other, against segments of it,
or against the whole of it; or each block once."""


@dataclass(eq=False)
class Loader:
    inputs: list[Input]
    access: Access
    whole_rows: bool
    options: Options
    runner: Runner
    home: Place | None = None
    """Where a job with `out` stages, so that a later run finds the rows again."""
    scratch: Scratch | None = field(default=None, init=False)

    @property
    def order(self) -> list[Input]:
        """If the first of these turns out to be small, the second can stream past it."""
        if self.access != "blocks":
            return self.inputs
        return sorted(self.inputs, key=lambda each: each.table.source.likely_length)

    def runner_for(self, each: Input) -> Runner:
        """A pass over rows that are in this process is made here."""
        is_here = each.table.source.is_local or (each.stored is not None and each.stored.in_memory)
        return self.runner.local() if is_here else self.runner

    def streams(self, each: Input) -> bool:
        """Whether an input is too large to keep, and has to pass through a piece at a time."""
        is_large = each.stored.nbytes > self.runner.budget.kept
        return is_large and each.stored.streamed and len(self.inputs) > 1

    def _is_reused(self, each: Input) -> bool:
        """Whether pass 2 needs each piece more than once, or many pieces at once."""
        features, chunk = each.table.features, self.options.rows or math.inf
        size = PANEL + 1 if features.shape is None else features.size
        plan = Plan(self.runner.budget, size, False)
        if plan.wide and self.whole_rows:
            return True
        if self.access == "once":
            return False
        if plan.wide:
            shapes = [other.table.samples.shape for other in self.inputs]
            one_block = all(shape and math.prod(shape) <= min(plan.side, chunk) for shape in shapes)
            return self.access != "blocks" or not one_block
        first = self.order[0]
        if each is first:
            return self.access == "blocks" or len(self.inputs) == 1
        most = {"blocks": 4 * plan.side, "segments": plan.batch, "whole": 0}[self.access]
        return first.stored.nbytes > plan.budget.kept or len(first.rows) > min(most, chunk)

    def _limits(self, each: Input) -> tuple[float, float]:
        """Sizes in bytes up to which an input is gathered, and is left where it is."""
        source, budget = each.table.source, self.runner.budget
        if not source.is_dask:
            is_shipped = source.is_local and budget.cluster and source.most_bytes > budget.gathered
            return 0, 0 if is_shipped else math.inf
        if not source.repeatable:
            return (0, 0) if self.home else (budget.gathered, budget.gathered)
        return budget.gathered, budget.kept if self._is_reused(each) else math.inf

    def load(self, each: Input, questions: Questions | None = None, stage: bool = True) -> None:
        """Set `each.stored`, reading the source only if something calls for it."""
        table, source = each.table, each.table.source
        gather, leave = self._limits(each)
        stages = source.most_bytes > leave
        questions = None if table.transposed else questions
        if not (stages or self.home or source.length is None or (questions and source.is_dask)):
            each.stored = source.rows()
            return
        # Two tables' rows, as features, may have too many labels to compare in any other way.
        fingerprint = bool(self.home) or (table.transposed and len(self.inputs) > 1)
        scratch = self._scratch() if stages and stage else None
        plan = Plan(self.runner.budget, source.columns, self.whole_rows and not table.transposed)
        runner = self.runner.local() if source.is_local else self.runner
        found = scan(source, Keeping(gather, leave, scratch, fingerprint), questions, plan, runner)
        each.survey, each.fingerprint = found.survey or each.survey, found.fingerprint
        rows, index = found.rows, found.labels
        if index is None and (stage or source.repeatable):
            index = gather_labels(rows, self.runner)
        if scratch and source.is_local and not table.transposed and table.down.index is not None:
            rows = scratch.with_labels(rows, table.down.index)
        self.adopt(each, rows, index)

    def adopt(self, each: Input, rows: Rows, index: object) -> None:
        each.stored = rows
        if each.table.source.length is None:
            each.table = each.table.counted(len(rows), index)
        each.refuse_empty()

    def _scratch(self) -> Scratch:
        if self.scratch is None:
            given = self.options.scratch
            chosen = None if given is None else Place.of(given, self.options.storage_options)
            self.scratch = Scratch.create(self.home or chosen)
            if given is not None:
                self.scratch.check_shared()
        return self.scratch

    @property
    def has_staged(self) -> bool:
        return any(is_staged(p) for each in self.inputs if each.stored for p in each.stored.pieces)

    def close(self, still_needed: bool) -> None:
        """A job with `out` leaves its scratch to the store."""
        if self.scratch and not self.home:
            if still_needed and self.has_staged:
                self.scratch.remove_at_exit()
            else:
                self.scratch.folder.remove()
