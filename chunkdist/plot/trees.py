"""A hierarchy as a dendrogram."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from chunkdist.extras import require
from chunkdist.plot.common import FARTHEST, LITERAL, axes, text_of
from chunkdist.space.request import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_POINTS = 12  # The room for a leaf's label.
COLOURED = 0.7  # Of the top's height: each branch below it gets a colour, as in scipy.
TRUNK = "0.3"


class Branches(NamedTuple):
    """The top of a tree, laid out."""

    lines: np.ndarray
    """For each merge, four corners, as places along the leaves and heights."""
    colours: list[str]
    leaves: list[int]
    """The rows and the clusters at which it is cut, in order."""

    @classmethod
    def of(cls, tree: np.ndarray, most_leaves: int, by_size: bool) -> "Branches":
        """The last merges. A leaf takes up one place, or `by_size` one for each of its rows."""
        rows = len(tree) + 1
        lowest, trunk = rows + max(0, rows - most_leaves), COLOURED * tree[-1, 2]
        corners, colours, leaves = dict[int, tuple[float, float]](), dict[int, str](), list[int]()
        pending, taken, branches = [(2 * rows - 2, TRUNK)], 0.0, 0
        while pending:
            node, colour = pending.pop()
            if node < lowest:
                room = tree[node - rows, 3] if by_size and node >= rows else 1
                corners[node], taken = (taken + (room - 1) / 2, 0), taken + room
                leaves.append(node)
                continue
            if colour == TRUNK and tree[node - rows, 2] < trunk:
                colour, branches = f"C{branches % 7}", branches + 1
            colours[node] = colour
            pending += [(int(child), colour) for child in tree[node - rows, 1::-1]]
        lines = []
        for node in sorted(colours):
            left, right = (corners[int(child)] for child in tree[node - rows, :2])
            height = min(tree[node - rows, 2], FARTHEST)
            corners[node] = (left[0] + right[0]) / 2, height
            lines.append([left, (left[0], height), (right[0], height), right])
        return cls(np.array(lines), [colours[node] for node in sorted(colours)], leaves)

    def draw(self, ax: "Axes", is_sideways: bool = False) -> None:
        lines = self.lines[..., ::-1] if is_sideways else self.lines
        kind = require("matplotlib.collections", "plot").LineCollection
        ax.add_collection(kind(lines, colors=self.colours, linewidths=1, capstyle="projecting"))
        ax.autoscale_view()


def _checked(tree: Any) -> np.ndarray:
    merges = np.asarray(tree)
    if merges.ndim == 2 and merges.shape[1] == 4 and len(merges) and merges.dtype.kind in "iuf":
        children, rows = merges[:, :2], len(merges) + 1
        is_each_once = np.array_equal(np.sort(children, axis=None), np.arange(2 * rows - 2))
        if is_each_once and (rows + np.arange(rows - 1) > children.T).all():
            return merges.astype(float, copy=False)
    raise TypeError(f"This {type(tree).__name__} is not a tree. Pass a result of linkage().")


def dendrogram(
    tree: Any, labels: Any = None, *, ax: "Axes | None" = None, leaves: int | None = None
) -> "Axes":
    """Draw a tree of any size. A large one is cut to its last merges, and its leaves are clusters.

    Parameters
    ----------
    tree : array
        From `linkage`, or from scipy's.
    labels : sequence, optional
        A name for each row, such as ``df.index``. By default, their positions.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    leaves : int, optional
        The most leaves to show; by default, as many as the axes have room to name.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> df = pd.DataFrame({"x": [0, 9, 1, 7]}, index=["a", "b", "c", "d"])
    >>> ax = chunkdist.plot.dendrogram(df.dist.linkage(), df.index)
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['a', 'c', 'b', 'd']
    """
    require("matplotlib.pyplot", "plot")
    tree = _checked(tree)
    rows = len(tree) + 1
    names = pd.RangeIndex(rows) if labels is None else pd.Index(labels)
    if len(names) != rows:
        raise ValueError(f"labels= has {len(names):,} names for {rows:,} rows. Give one for each.")
    whole_number("leaves", 2 if leaves is None else leaves, 2)
    ax = axes(ax)
    room = max(2, int(ax.bbox.width / ax.figure.dpi * 72 / LABEL_POINTS))
    branches = Branches.of(tree, leaves or room, by_size=False)
    branches.draw(ax)
    shown = len(branches.leaves)
    ticks = np.arange(0, shown, -(-shown // room))
    texts = [
        text_of(names[leaf]) if leaf < rows else f"({tree[leaf - rows, 3]:,.0f} rows)"
        for leaf in np.take(branches.leaves, ticks)
    ]
    ax.set_xticks(ticks, texts, rotation=90, fontsize="small", **LITERAL)
    ax.set(xlim=(-0.7, shown - 0.3), ylim=(0, None), ylabel="distance")
    ax.set_xlabel(f"the last {shown - 1:,} of {rows - 1:,} merges" if shown < rows else "")
    ax.tick_params(axis="x", length=0)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
