"""Numba's machine code on disk, where it can be neither stale nor harmful.

Numba's own cache knows only a function's own file, and not those of its helpers. It fails on a
damaged file or a full disk, and two processes can overwrite each other's entries. Here each entry
is one file with a checksum, named after all that it depends on, which appears whole or not at all.
"""

import os
import pickle
import shutil
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

PACKAGE = Path(__file__).parent.parent
BESIDE_THE_CODE = PACKAGE / "loops" / "__pycache__"
CHECKSUM_BYTES = 16


@cache
def _edition() -> str:
    """A hash of Python's and Numba's versions, and of every file that may hold helpers."""
    sources = sorted(
        path for name in ("loops", "stats", "kernels") for path in PACKAGE.glob(f"{name}/*.py")
    )
    versions = f"{sys.version} {numba.__version__}".encode()
    return "chunkdist-" + xxh3_128_hexdigest(
        versions.join(map(Path.read_bytes, sources)) + versions
    )


def folders() -> list[Path]:
    """The cache's folders. All are read, and the first that can be is written."""
    chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    roots = [chosen] if chosen else [BESIDE_THE_CODE, user_cache_dir("numba", appauthor=False)]
    return [Path(root, _edition()) for root in roots]


class DiskCache(NullCache):
    """The cache of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self.source = Path(function.__code__.co_filename)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        wanted = repr((signature, codegen.magic_tuple())).encode()
        return f"{self.name}-{xxh3_128_hexdigest(wanted + self.source.read_bytes())}"

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        for folder in folders():
            with suppress(OSError):
                sealed = (folder / self._file_name(sig, target_context.codegen())).read_bytes()
                if xxh3_128_digest(content := sealed[CHECKSUM_BYTES:]) == sealed[:CHECKSUM_BYTES]:
                    return CompileResult._rebuild(target_context, *pickle.loads(content))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        assert (
            not cres.library.has_dynamic_globals
        )  # Its addresses would hold in this process only.
        content = dumps(cres._reduce())
        for folder in folders():
            unfinished = folder / uuid.uuid4().hex
            with suppress(OSError):
                try:
                    _make(folder)
                    unfinished.write_bytes(xxh3_128_digest(content) + content)
                    os.replace(unfinished, folder / self._file_name(sig, cres.codegen))
                    return
                finally:
                    unfinished.unlink(missing_ok=True)


def _make(folder: Path) -> None:
    if folder.parent == BESIDE_THE_CODE and not folder.exists():
        # pip leaves earlier editions behind. Elsewhere, they may be another installation's.
        for earlier in {*BESIDE_THE_CODE.glob("chunkdist-*")} - {folder}:
            shutil.rmtree(earlier, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
