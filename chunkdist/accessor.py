"""The ``.dist`` attribute of pandas, dask and xarray objects."""

from types import MethodType, ModuleType
from typing import Any

from wrapt import register_post_import_hook

import chunkdist

NAME = "dist"
ABSENT = object()
OWNERS = {
    "pandas": ["DataFrame", "Series"],
    "dask.dataframe": ["DataFrame", "Series"],
    "xarray": ["DataArray", "Dataset"],
}


class Verbs:
    """chunkdist's verbs: ``obj.dist.verb(...)`` is ``chunkdist.verb(obj, ...)``."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __dir__(self) -> list[str]:
        return [name for name in chunkdist.__all__ if name.islower()]

    def __getattr__(self, name: str) -> MethodType:
        if name not in dir(self):
            raise AttributeError(f".dist has no verb {name!r}; it has {', '.join(dir(self))}.")
        return MethodType(getattr(chunkdist, name), self._data)


def _names(data: Any) -> Any:
    """The labels that a DataFrame or a pandas Series offers as attributes."""
    if data.ndim == 2:
        return data.columns
    return () if hasattr(type(data), "dask") else data.index


def _own(data: Any) -> Any:
    """What ``data.dist`` would be without chunkdist, or `ABSENT`."""
    if NAME in getattr(data, "__dict__", ()):
        return vars(data)[NAME]
    if not hasattr(type(data), "coords"):
        return data[NAME] if NAME in _names(data) else ABSENT
    if any(NAME in getattr(data, kind, ()) for kind in ("coords", "data_vars", "dims")):
        return data[NAME]
    return data.attrs.get(NAME, ABSENT)


class Accessor:
    """Gives way to a column, label or coordinate named ``dist``, as stock accessors do not."""

    def __get__(self, data: Any, owner: type | None = None) -> Any:
        if data is None:
            return Verbs
        own = _own(data)
        return Verbs(data) if own is ABSENT else own

    def __set__(self, data: Any, value: Any) -> None:
        if hasattr(type(data), "coords"):
            raise AttributeError(f"Cannot set .{NAME}; assign with obj[{NAME!r}] = ... instead.")
        (data if NAME in _names(data) else vars(data))[NAME] = value


def _attach(module: ModuleType) -> None:
    for owner in OWNERS[module.__name__]:
        setattr(getattr(module, owner), NAME, Accessor())


def register() -> None:
    """Add ``.dist`` to each library, now or whenever it is imported."""
    for module in OWNERS:
        register_post_import_hook(_attach, module)
