"""Which of a container's columns or variables are the features."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
from dask.base import is_dask_collection

from chunkdist.containers.features import NUMERIC, Column, Encoding, encoded_like
from chunkdist.containers.keys import CORPUS_ROLES, is_a_window
from chunkdist.containers.matching import listing
from chunkdist.containers.table import Table
from chunkdist.containers.types import Names
from chunkdist.kernels.haversine import place_names
from chunkdist.kernels.kernel import ColumnKinds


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
    is_one_of_two: bool = False
    other_label: Hashable = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    """``by=``, ``exclude=`` and the like, as they were given."""
    include: list[Hashable] = field(default_factory=list)
    """Columns of the corpus to put beside each pair."""
    is_corpus: bool = True
    is_from_a_stream: bool = False
    """Whether the first input came as an Arrow stream, whatever it has become since."""
    leading_dims: list[Hashable] = field(default_factory=list)
    """For ``pairwise(by=)``, the dimensions to put first, so that each group is together."""

    def for_two(self, data: object, other: object) -> tuple["Selection", "Selection"]:
        """The selections for the first and the second of two inputs."""
        own, theirs = dict[str, Any](), dict[str, Any]()
        for role, given in self.keys.items():
            if role in CORPUS_ROLES:
                theirs[role] = given
                is_short = isinstance(given, list) and len(given) <= len(names_in(data))
                if all(_are_among(given if is_short else [given], names_in(data))):
                    own[role] = given  # So that it is no feature here either.
            elif _is_one_for_each(role, given, data, other):
                own[role], theirs[role] = given
            elif key_names(role, given, names_in(data)) is not None:
                own[role] = theirs[role] = given
            else:
                raise ValueError(
                    f"With two inputs, {role}= needs keys for both. Give it a tuple of two "
                    "arrays, or the name of a column that both have."
                )
        if self.other_label is not None:
            for name, label, source in (
                ("other_", self.other_label, other),
                ("", self.label, data),
            ):
                if label is not None:
                    require_names([label], names_in(source), f"{name}label=")
        if self.kinds == "places" and self.columns is not None:
            require_names(as_list(self.columns), [*names_in(data), *names_in(other)], "columns=")
        label = self.label if self.other_label is None else self.other_label
        both = replace(self, is_one_of_two=True)
        return replace(both, keys=own, is_corpus=False), replace(both, keys=theirs, label=label)

    def feature_names(self, names: list[Hashable]) -> list[Hashable] | None:
        """``columns=``, or what stands for it among these names; None for all of them."""
        chosen = None if self.columns is None else as_list(self.columns)
        if self.kinds != "places" or self.between_columns:
            return chosen
        if chosen is not None and self.is_one_of_two:  # The rest are the other input's names.
            chosen = [name for name in chosen if name in names] or None
        found = place_names(names) if chosen is None and len(names) > 2 else None
        return [name for name in names if name in found] if found else chosen

    @property
    def wanted_columns(self) -> set[Hashable] | None:
        """All that the call names, if ``columns=`` rules out the rest. A stream drops those."""
        if self.columns is None:
            return None
        return {
            *as_list(self.columns),
            *_texts_in([self.label, self.other_label, self.include, *self.keys.values()]),
        }

    @property
    def earlier_encoding(self) -> Encoding:
        """The features that the first input or a fitted metric has settled."""
        return (self.first and self.first.encoding) or self.encoding or {}

    def windows(self, role: str) -> list[Any]:
        """A key's windows: as given, or else the other input's, since arrays cannot say."""
        if isinstance(given := self.keys[role], Mapping):
            return list(given.values())
        theirs = self.first.keys.get(role) if self.first else None
        return theirs.windows if theirs and any(theirs.has_window) else []

    def is_only_a_key(self, role: str, name: Hashable) -> bool:
        """Whether a key is no feature. A window's column or a weight is, if ``columns=`` has it."""
        given = self.keys[role]
        is_measure = role == "weights" or (isinstance(given, Mapping) and is_a_window(given[name]))
        return not (is_measure and self.columns is not None and name in as_list(self.columns))

    @property
    def only_included(self) -> list[Hashable]:
        """The columns of ``include=`` that are no features."""
        return [] if self.columns is not None else self.include

    def included_of(self, available: list[Hashable]) -> list[Hashable]:
        """The columns of ``include=`` that this input has to give."""
        if not (self.is_corpus and self.include):
            return []
        if self.between_columns or not available:
            raise ValueError(
                "include= names columns of a table whose rows are compared. Here, look values up "
                "by the result's j."
            )
        require_names(self.include, available, "include=")
        return self.include

    def refuse(self, container: str, *options: str) -> None:
        """Refuse these options, unless they may be meant for the other input."""
        for option in options:
            if not self.may_be_for_other and getattr(self, option) is not None:
                raise ValueError(f"{option}= does not apply to {container}. Leave it out.")

    def for_metric(self, column: Column) -> Column:
        if self.kinds == "identifiers" and column.dtype.itemsize == 8:
            return replace(column, exact_integers=True)
        return encoded_like(column, self.encoding) if self.kinds == "mixed" else column

    def usable(self, columns: list[Column]) -> list[bool]:
        """Which of these are features. Others are refused, unless `numeric_only` drops them."""
        nested = [column.name for column in columns if column.kind == "nested"]
        if nested and not self.numeric_only:
            raise TypeError(
                f"Not numeric: {listing(nested)}, with structs, maps, or lists that are not plain "
                "numbers. Make a column of each field, as pyarrow's Table.flatten() does, or "
                "choose other features with columns=."
            )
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

    def refuse_numbers_beside_a_list(self, features: list[Column]) -> None:
        """Refuse a number beside an embedding, where it is far more often an id than a feature."""
        lists = [column.name for column in features if column.kind == "list"]
        chosen_before = {*(self.encoding or ()), *((self.first and self.first.encoding) or ())}
        numbers = [
            column.name
            for column in features
            if column.kind in ("number", "flag") and column.name not in chosen_before
        ]
        if lists and numbers and self.columns is None:
            raise ValueError(
                f"The numbers in {listing(numbers)} would be features beside the list column "
                f"{listing(lists)}. Choose the features with columns=, or name the rows by one "
                "column with label=."
            )


def _texts_in(given: Any) -> Iterator[str]:
    """Whatever in an option could be the name of an Arrow column."""
    if isinstance(given, str):
        yield given
    elif isinstance(given, list | tuple | set | Mapping):
        for each in given:
            yield from _texts_in(each)


def names_in(data: Any) -> list[Hashable]:
    """All that ``label=`` or a key could name."""
    if hasattr(type(data), "coords"):
        return [*dict.fromkeys([*data.dims, *data.coords, *getattr(data, "data_vars", ())])]
    if not hasattr(type(data), "columns"):
        return []
    if is_dask_collection(data):
        from dask.dataframe.utils import make_meta

        data = make_meta(data)
    levels = data.index.names
    return [*data.columns.tolist(), *(name for name in levels if name is not None)]


def _are_among(names: Any, available: Collection[Hashable]) -> list[bool]:
    # A dask Series has a hash, but comparing it makes another Series.
    return [isinstance(n, Hashable) and not getattr(n, "ndim", 0) and n in available for n in names]


def _is_one_for_each(role: str, given: Any, data: object, other: object) -> bool:
    if not isinstance(given, tuple) or len(given) != 2 or _are_among([given], names_in(data))[0]:
        return False
    have_both = all(all(_are_among(given, names_in(each))) for each in (data, other))
    if have_both and given[0] != given[1]:
        raise ValueError(
            f"Both inputs have both columns of {role}={given!r}, so it is unclear. For one key of "
            f"two columns, give a list. For one on each side, give the columns themselves, as in "
            f"{role}=(data[{given[0]!r}], other[{given[1]!r}])."
        )
    return True


def key_names(role: str, given: Any, available: list[Hashable]) -> list[Hashable] | None:
    """The columns that an option names; None if it gives the keys themselves."""
    if isinstance(given, Mapping | set):
        names = as_list(given)
    elif isinstance(given, str) or np.isscalar(given) or _are_among([given], available)[0]:
        names = [given]
    elif isinstance(given, list | tuple) and len(given) <= len(available) and available:
        are_known = _are_among(given, available)
        if not any(are_known) and not all(isinstance(name, str) for name in given):
            return None
        if len({*map(str, given)}) < len(given):  # Names do not repeat.
            return None
        names = list(given)
    else:
        return None
    if not available:
        raise ValueError(
            f"{role}={given!r} names a column, and this input has none to name. Give one key for "
            "each row."
        )
    if not names:
        raise ValueError(f"{role}= is empty. Name a column, or leave it out.")
    require_names(names, available, f"{role}=")
    return names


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
