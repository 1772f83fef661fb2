"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

PACKAGES = {
    "excel": "openpyxl",
    "netcdf": "cftime h5netcdf h5py",
    "plot": "matplotlib",
    "s3": "s3fs",
    "sklearn": "scikit-learn",
}


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which of chunkdist's extras brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs the extra chunkdist[{extra}]. Add it with: pip install {PACKAGES[extra]}"
        ) from error


def require_for_url(url: str) -> None:
    if url.startswith(("s3://", "s3a://")):
        require("s3fs", "s3")
