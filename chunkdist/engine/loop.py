"""`TileLoop`: the one loop over tiles, and the tasks that run it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Generic, Self

from chunkdist.engine.batches import Batch, BatchReader, Shelf
from chunkdist.engine.evaluators import Evaluator, sums_by_panels
from chunkdist.engine.reducers import Collected, Reducer, State
from chunkdist.engine.schedules import Round, Schedule
from chunkdist.engine.tiles import DenseTile, Meeting, Tile, Tiling
from chunkdist.kernels.prepared import Sums
from chunkdist.loops.numerics import quietly
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import overlap
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call


@dataclass(frozen=True, eq=False)
class TileLoop(Generic[State, Collected]):
    """A loop that covers scheduled pairs with tiles, and feeds those to a reducer."""

    schedule: Schedule
    """Which pairs."""
    reducer: Reducer[State, Collected]
    """What to keep."""
    evaluator: Evaluator
    tiling: Tiling
    x_batch: int
    y_batch: int
    """Rows that are prepared at once."""
    _: KW_ONLY
    x_shelf: Shelf | None = None
    y_shelf: Shelf | None = None
    """Where prepared batches stay for other tasks and later rounds, if they do."""
    y_evaluator: Evaluator | None = None
    """What prepares y, if that is not `evaluator`."""

    def tiles(
        self, state: State, x: BatchReader, rows: range, y: BatchReader, columns: range
    ) -> Iterator[Tile]:
        """The tiles that cover the scheduled pairs of these rows of x and columns of y."""
        for across in y.covering(columns):
            downs = [down for down in x.covering(rows) if self.schedule.count(down, across)]
            if not downs:
                continue
            prepared = y.get(across)
            for down in downs:
                batches = self._meeting(x.get(down), prepared)
                yield from self.tiling.tiles(batches, self.reducer.cutoffs(state, batches))

    @quietly
    def feed(
        self, state: State, tiles: Iterator[Tile], until: Callable[[], bool] | None = None
    ) -> bool:
        """Update `state` with these tiles. Says whether it stopped early, as `until` asked."""
        for tile in tiles:
            self.reducer.update(state, tile)
            if until and until():
                return True
        return False

    def _meeting(self, x: Batch, y: Batch) -> Meeting:
        allowed = self.schedule.allowed(x, y)
        return Meeting(x, y, allowed, self.schedule.is_mirrored, self.evaluator)

    def mirrored(self) -> Self:
        return replace(self, schedule=replace(self.schedule, first_column=1, is_mirrored=True))

    def x_batches(self, rows: Rows) -> BatchReader:
        return BatchReader(rows, self.evaluator, self.x_batch, 1, self.x_shelf)

    def y_batches(self, rows: Rows, keep: int = 1) -> BatchReader:
        evaluator = None if self.tiling.prepares_corpus else self.y_evaluator or self.evaluator
        return BatchReader(rows, evaluator, self.y_batch, keep, self.y_shelf)

    # One block, as a task

    def begin(self, x: Rows, y: Rows) -> tuple[State, Iterator[Tile]]:
        """The state and the tiles for x against y."""
        state = self.reducer.start(x.positions, y.positions)
        is_diagonal = self.schedule.is_mirrored and x.positions == y.positions
        theirs = self.y_batches(y, keep=2 if is_diagonal else 1)
        is_among_y = self.schedule.is_self and overlap(x.positions, y.positions) == x.positions
        if is_diagonal and theirs.evaluator:
            own = theirs
        elif is_among_y and theirs.evaluator and self.y_shelf and not self.x_shelf:
            own = self.y_batches(y)  # The queries are prepared already, as a part of the corpus.
        else:
            own = self.x_batches(x)
        return state, self.tiles(state, own, x.positions, theirs, y.positions)

    def run(self, x: Rows, y: Rows) -> Collected:
        """The result for x against y."""
        state, tiles = self.begin(x, y)
        self.feed(state, tiles)
        return self.reducer.collect(state)

    def work(self, x: Rows, y: Rows) -> int:
        return self.schedule.count(x.positions, y.positions)

    # One block of long rows, as a task for each span of their features

    def by_panels(self, handle: "Call[TileLoop]", x: Rows, y: Rows) -> Call[Collected]:
        """The call for x against y, as a tree over their features. `handle` is this loop."""
        is_diagonal = self.schedule.is_mirrored and x.positions == y.positions
        sums = sums_by_panels(self.evaluator, x, x if is_diagonal else y, None, self.work(x, y))
        return Call(TileLoop._run_on_sums, handle, sums, x.no_data(), y.no_data())

    def _run_on_sums(self, sums: Sums, x: Rows, y: Rows) -> Collected:
        batches = self._meeting(Batch.of(x), Batch.of(y))
        state = self.reducer.start(x.positions, y.positions)
        write = partial(self.evaluator.finish, sums)
        self.reducer.update(state, DenseTile(batches, write, slice(0, len(x)), slice(0, len(y))))
        return self.reducer.collect(state)

    # All blocks, on threads that share one state

    def run_in_place(
        self, x: BatchReader, y: BatchReader, rounds: Iterable[Round], runner: Runner, title: str
    ) -> Collected:
        state = self.reducer.start(x.rows.positions, y.rows.positions)

        def feed(rows: range, columns: range) -> None:
            self.feed(state, self.tiles(state, x, rows, y, columns))

        waves = ([Call(feed, *at, work=self.schedule.count(*at)) for at in each] for each in rounds)
        runner.run_waves(waves, lambda call, result: None, title, self.work(x.rows, y.rows))
        return self.reducer.collect(state)
