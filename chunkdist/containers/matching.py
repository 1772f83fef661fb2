"""Rows of two inputs that go together by their labels."""

from typing import Any

import numpy as np
import pandas as pd


def listing(names: Any, most: int = 8) -> str:
    shown = ", ".join(map(repr, pd.Index(names[:most], tupleize_cols=False).tolist()))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_difference(own: pd.Index, theirs: pd.Index) -> tuple[object, object] | None:
    """The first labels that differ, if any. Types, and how a gap is spelt, do not count."""
    if own.equals(theirs):
        return None
    a, b = (np.where(pd.isna(v), None, v) for v in (own.to_numpy(object), theirs.to_numpy(object)))
    differ = np.flatnonzero(a != b)
    return (a[differ[0]], b[differ[0]]) if differ.size else None


def joint_labels(own: pd.Index, theirs: pd.Index, omit: bool = False) -> pd.Index | None:
    """The labels to bring both to: `own`, and then those that only `theirs` has.

    None if they already agree.
    """
    if own.nlevels > 1 and len({*own.names}) == own.nlevels and {*own.names} == {*theirs.names}:
        theirs = theirs.reorder_levels(own.names)
    if len(own) == len(theirs) and first_difference(own, theirs) is None:
        return None
    for labels in (own, theirs):
        if labels.has_duplicates:
            raise ValueError(
                f"The label {listing(labels[labels.duplicated()], 1)} is repeated, so the rows of "
                "data and other cannot be matched by label. Put both in the same order, or make "
                "the labels unique."
            )
    flat_own, flat_theirs = own.to_flat_index(), theirs.to_flat_index()
    only = {"data": own[~flat_own.isin(flat_theirs)], "other": theirs[~flat_theirs.isin(flat_own)]}
    faults = [f"only {who} has {listing(labels, 3)}" for who, labels in only.items() if len(labels)]
    share_none = len(only["data"]) == len(own)
    if faults and (share_none or not omit):
        or_omit = "" if share_none else ", or pass nan_policy='omit' to count these as missing"
        lengths = (
            "" if len(own) == len(theirs) else f", in lengths {len(own):,} and {len(theirs):,}"
        )
        raise ValueError(
            f"data and other are matched by label, but {' and '.join(faults)}{lengths}. Give both "
            f"the same labels{or_omit}. To match by position, pass one of them as an array."
        )
    return own.append(only["other"]).set_names(own.names) if len(only["other"]) else own


def positions_of(wanted: pd.Index, labels: pd.Index) -> np.ndarray:
    """Where each wanted label stands; −1 if nowhere."""
    if (
        labels.nlevels > 1
        and len({*labels.names}) == labels.nlevels
        and {*labels.names} == {*wanted.names}
    ):
        labels = labels.reorder_levels(wanted.names)
    return labels.to_flat_index().get_indexer(wanted.to_flat_index())
