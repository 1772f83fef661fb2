"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which of chunkdist's extras brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from chunkdist's {extra!r} extra: "
            f'run pip install ".[{extra}]" in a clone of chunkdist.'
        ) from error
