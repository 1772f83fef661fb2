"""How a running task says how far it is, and learns that its job was stopped.

Each process keeps a tally for each run. The runner reads the tallies and sets the stop marks, on
a cluster through the client. Code inside a task calls only `advance` and `check_stop`.
"""

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")
QUIET_SECONDS = 2  # Unless asked for, a bar appears only after this long.
LOG_SECONDS = 60  # Lines in a log come ever more rarely, down to one in this time.
BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
LINE = "{desc}: {percentage:.0f}% after {elapsed}, {remaining} left"
COUNTING = "{desc}: {n:,}{unit} after {elapsed}"
Progress = bool | Literal["slow"] | None
"""Which steps to show: all for True, long ones for "slow", and for None those if watched."""


class Run(NamedTuple):
    """One use of the runner, by which its tasks report and are stopped."""

    id: str
    is_watched: bool


class RunStopped(Exception):
    """Ends a task whose result nobody waits for any more."""


class _Current(threading.local):
    run: Run | None = None
    work_left: float = 0


_current, _lock = _Current(), threading.Lock()
_tallies: dict[str, float] = {}
_stopped: deque[str] = deque(maxlen=100)


def check_stop() -> None:
    if _current.run is not None and _current.run.id in _stopped:
        raise RunStopped


def advance(work: float) -> None:
    """Count this much of the running task's work as done."""
    check_stop()
    run, work = _current.run, min(work, _current.work_left)
    if run is not None and run.is_watched and work:
        _current.work_left -= work
        with _lock:
            _tallies[run.id] = _tallies.get(run.id, 0) + work


def join_run(run: Run) -> None:
    """Make this thread stop with `run`, also in tasks that the runner did not make."""
    _current.run = run


def as_part_of(run: Run, work: float, function: Callable[..., T], *arguments: Any) -> T:
    before = _current.run, _current.work_left
    _current.run, _current.work_left = run, work
    try:
        check_stop()
        result = function(*arguments)
        advance(work)
        return result
    finally:
        _current.run, _current.work_left = before


def work_done(run: Run) -> float:
    """The work that this process has done since it was last asked."""
    with _lock:
        return _tallies.pop(run.id, 0)


def stop(run: Run) -> None:
    _stopped.append(run.id)
    work_done(run)


class _LogLines:
    """A stream that turns a bar's redrawing into a plain line now and then."""

    def __init__(self) -> None:
        self.started, self.due = time.monotonic(), 0.0

    def write(self, text: str) -> None:
        line, elapsed = text.strip(), time.monotonic() - self.started
        is_last = ": 100%" in line
        if line and self.due < math.inf and (is_last or elapsed >= self.due):
            pause = min(max(elapsed, QUIET_SECONDS), LOG_SECONDS)
            self.due = math.inf if is_last else elapsed + pause
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def progress_bar(
    title: str, progress: Progress, total: float | None = None, done: float = 0, unit: str = ""
) -> "tqdm | None":
    """A bar if `progress` asks for one; or where nobody is watching, lines for a log."""
    in_notebook = "ipykernel" in sys.modules
    is_watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if progress is None else progress):
        return None
    is_asked_for = progress not in (None, "slow")
    looks: dict[str, Any]
    if is_watched:
        looks = {"bar_format": BAR if total else None, "leave": is_asked_for}
    else:
        looks = {
            "bar_format": LINE if total else COUNTING,
            "file": _LogLines(),
            "position": 0,
        }
    bar = import_module("tqdm.auto" if in_notebook and find_spec("ipywidgets") else "tqdm").tqdm
    return bar(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        delay=0 if is_asked_for else QUIET_SECONDS,
        miniters=0,
        smoothing=0.05,
        **looks,
    )
