"""Which of a container's columns or variables are the features."""

from collections.abc import Hashable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from chunkdist.containers.features import NUMERIC, Column
from chunkdist.containers.table import Table, listing


@dataclass(frozen=True)
class Selection:
    """Which parts of a container to use, and how."""

    columns: Any = None
    label: Any = None
    numeric_only: bool = False
    transposed: bool = False
    dim: Any = None
    mixed: bool = False
    """Whether text, dates and categories may be features."""
    like: Table | None = None
    """For a second input, the first."""
    optional: bool = False
    """Whether `label` and `columns` may be meant for the other input alone."""
    encoding: Any = None
    """How columns of the same names became numbers before."""

    def refuse(self, container: str, *options: str) -> None:
        """Options that mean nothing for either input are mistakes."""
        for option in options:
            if not self.optional and getattr(self, option) is not None:
                raise ValueError(f"{option}= does not apply to {container}. Leave it out.")


def require(wanted: list[Any], available: Any, option: str) -> None:
    for name in wanted:
        if not isinstance(name, Hashable) or name not in available:
            close = get_close_matches(str(name), [str(each) for each in available], 1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"There are {listing(list(available))}."
            )
            raise ValueError(f"{option} names {name!r}, which is not a column. {hint}")


def as_list(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)


def usable(columns: list[Column], selection: Selection) -> list[bool]:
    """Which of these described columns are features. Others are refused, unless that is waived."""
    takes_all = selection.mixed and not selection.transposed and not selection.numeric_only
    fit = [takes_all or column.kind in NUMERIC for column in columns]
    if not all(fit) and not selection.numeric_only:
        raise TypeError(
            f"Not numeric: {listing([c.name for c, ok in zip(columns, fit) if not ok])}. Choose "
            "features with columns=, leave these out with numeric_only=True, name rows by one "
            "with label=, or use the metric 'gower'."
        )
    if not any(fit):
        raise ValueError("The data have no numeric columns to use as features.")
    return fit


def following(
    column: Column, encoding: dict[Hashable, Column] | None, values: Any = None
) -> Column:
    """The column as it was encoded before, so that equal values get equal numbers."""
    before = (encoding or {}).get(column.name, column)
    if before.kind in NUMERIC and column.kind in NUMERIC:
        return column
    is_empty = values is not None and values.isna().all()
    if before.kind == column.kind or before.kind in ("ordered", "nominal") or is_empty:
        return before
    raise TypeError(
        f"Column {column.name!r} holds a {column.kind} value here and a {before.kind} in the "
        "other data. Give both the same type."
    )
