"""Which of a container's columns or variables are the features."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from chunkdist.containers.features import NUMERIC, Column, Encoding, encoded_like
from chunkdist.containers.table import Table, listing
from chunkdist.containers.types import Names
from chunkdist.metrics.kernel import ColumnKinds


@dataclass(frozen=True)
class Selection:
    """Which parts of a container to use, and how."""

    columns: Names = None
    label: Hashable = None
    numeric_only: bool = False
    between_columns: bool = False
    dim: Names = None
    kinds: ColumnKinds = "numbers"
    """What the metric can compare."""
    encoding: Encoding | None = None
    """How columns of the same names became numbers before."""
    row_by_row: bool = False
    """Whether each row of the first input goes with one row of the second."""
    omit: bool = False
    first: Table | None = None
    """For a second input, the first."""
    may_be_for_other: bool = False
    """Whether `label` and `columns` may be meant for the other input alone."""
    look_at: frozenset[Hashable] = frozenset()
    """Columns of a dask DataFrame whose type does not say enough."""

    def refuse(self, container: str, *options: str) -> None:
        """Options that mean nothing for either input are mistakes."""
        for option in options:
            if not self.may_be_for_other and getattr(self, option) is not None:
                raise ValueError(f"{option}= does not apply to {container}. Leave it out.")

    def for_metric(self, column: Column) -> Column:
        if self.kinds == "identifiers" and column.dtype.itemsize == 8:
            return replace(column, exact_integers=True)
        return encoded_like(column, self.encoding) if self.kinds == "mixed" else column

    def usable(self, columns: list[Column]) -> list[bool]:
        """Which of these are features. Others are refused, unless `numeric_only` drops them."""
        if self.numeric_only:
            is_feature = [column.kind in NUMERIC for column in columns]
        elif self.kinds == "mixed" and not self.between_columns:
            is_feature = [True] * len(columns)
        else:
            # Along a row, only categories of one and the same scale can be ranked.
            one_scale = len({column.categories for column in columns}) == 1
            ranks = self.kinds == "ranks" and (self.between_columns or one_scale)
            allowed = (*NUMERIC, "ordered") if ranks else NUMERIC
            is_feature = [column.kind in allowed or column.is_empty for column in columns]
            if refused := [column.name for column, ok in zip(columns, is_feature) if not ok]:
                raise TypeError(
                    f"Not numeric: {listing(refused)}. Choose features with columns=, leave these "
                    "out with numeric_only=True, name rows by one with label=, or use the metric "
                    "'gower'."
                )
        if not any(is_feature):
            raise ValueError("The data have no numeric columns to use as features.")
        return is_feature


def require_names(wanted: list[Any], available: Collection[Any], option: str) -> None:
    for name in wanted:
        if not isinstance(name, Hashable) or name not in available:
            close = get_close_matches(str(name), [str(each) for each in available], 1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"There are {listing(list(available))}."
            )
            raise ValueError(f"{option} names {name!r}, which is not a column. {hint}")


def as_list(names: Any) -> list[Any]:
    if isinstance(names, set | frozenset):
        return sorted(names, key=str)  # Its own order changes from one process to the next.
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)
