"""For Borůvka's algorithm: the lightest edges out of each component, as far as lists show them."""

from typing import NamedTuple

import numpy as np

from chunkdist.loops.jit import jit, prefetch


class Lists(NamedTuple):
    """Each row's lightest edges, with the lightest first. An infinite height ends a list."""

    partners: np.ndarray
    heights: np.ndarray
    unseen: np.ndarray
    """A height that no edge is below which leaves the row's component and is not in its list."""
    first: np.ndarray
    """How many of a row's edges are known to stay inside its component."""


class Exits(NamedTuple):
    """For each component, under its least row: the lightest listed edge that leaves it."""

    heights: np.ndarray
    i: np.ndarray
    j: np.ndarray
    unseen: np.ndarray
    """The least of its rows'."""


@jit
def raise_to_floors(lists: Lists, floors: np.ndarray) -> None:
    """Raise each edge to the floors of both of its rows, and keep the lists in order."""
    for i in range(len(floors)):
        for j in lists.partners[min(i + 2, len(floors) - 1)]:
            prefetch(floors, j)
        partners, heights = lists.partners[i], lists.heights[i]
        lists.unseen[i] = max(lists.unseen[i], floors[i])
        for n in range(len(partners)):
            j, at = partners[n], n
            height = max(heights[n], floors[i], floors[j])
            while at and heights[at - 1] > height:
                partners[at], heights[at], at = partners[at - 1], heights[at - 1], at - 1
            partners[at], heights[at] = j, height


@jit
def find_exits(lists: Lists, components: np.ndarray, exits: Exits) -> None:
    """Write the exits. `components` has the least row of each row's."""
    width = lists.partners.shape[1]
    for i in range(len(components)):
        own, at = components[i], lists.first[i]
        if own == i:
            exits.heights[own] = exits.unseen[own] = np.inf
        while at < width and components[lists.partners[i, at]] == own:
            at += 1
        lists.first[i] = at
        if at < width and lists.heights[i, at] < exits.heights[own]:
            exits.heights[own] = lists.heights[i, at]
            exits.i[own], exits.j[own] = i, lists.partners[i, at]
        exits.unseen[own] = min(exits.unseen[own], lists.unseen[i])
