"""What a user can say about an input file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    """One field for each command-line option of the same name, unless noted."""

    format: str | None = None
    storage_options: dict[str, Any] | None = None
    variable: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    label: str | None = None
    keys: Sequence[str] = ()  # Columns to keep whatever their type, where the input has them.
    measures: Sequence[str] = ()  # The keys that have a window or are weights, so 1.10 is 1.1.
    number_keys: Sequence[str] = ()  # Further keys that are numbers if they look like numbers.
    sheet: str | None = None
    numeric_only: bool = False
    mixed: bool = False  # Text and dates are features too, as for gower.
    exact_integers: bool = False  # Unequal integers have to stay unequal, as for hamming.
    text: Sequence[str] = ()
    encoding: str | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    na_values: Sequence[str] = ()
    skip_rows: int | None = None
    header: bool | None = None
    keep_total: bool = False
    progress: bool | None = None
    memory: str | None = None
    scratch: str | None = None
    out: str | None = None
    role: str = "input"  # Keeps apart the staged copies of two inputs to one job.

    @property
    def named(self) -> list[str]:
        """Every column that is asked for by name."""
        return [*(self.columns or ()), *([self.label] if self.label else []), *self.keys]

    @property
    def wanted(self) -> list[str] | None:
        """The columns to read, or None for all."""
        return self.named if self.columns else None
