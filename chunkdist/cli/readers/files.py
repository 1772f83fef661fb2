"""The files of one input, and what every reader needs for them."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

from fsspec import AbstractFileSystem

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.containers.spooling import Spooler
from chunkdist.runtime.budget import memory_bytes
from chunkdist.storage.checksums import checksum
from chunkdist.storage.location import Location
from chunkdist.storage.lock import LockedFolder
from chunkdist.storage.scratch import Scratch, temporary_folder


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Refuse a file by name. Each library has error types of its own, and few name the file."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


@dataclass(frozen=True)
class Files:
    """The files of one input, in order."""

    fs: AbstractFileSystem
    paths: list[str]
    options: ReadOptions
    cleanup: ExitStack

    def require_same_columns(self, first: Collection[str], path: str, own: Collection[str]) -> None:
        if differing := {*first} ^ {*own}:
            raise ValueError(
                f"Only one of {self.paths[0]} and {path} has column {min(differing)!r}. Give files "
                "that have the same columns."
            )

    @cached_property
    def spooler(self) -> Spooler:
        memory = memory_bytes(self.options.memory) if self.options.memory else None
        return Spooler(memory, lambda: self._scratch, self.options.progress)

    @cached_property
    def _scratch(self) -> Scratch:
        options = self.options
        home = temporary_folder(options.scratch, options.storage_options)
        if options.out:
            # A job that was killed outright finds its folder again, and so removes it in the end.
            out = Location.of(options.out, options.storage_options)
            name = f".chunkdist-input-{checksum(f'{out} {options.role}'.encode())[:16]}"
            home = (home if options.scratch else out.parent) / name
            self.cleanup.callback(LockedFolder(home, out, private=True).remove)
        scratch = Scratch.inside(home)
        self.cleanup.callback(scratch.remove)
        scratch.create()
        return scratch

    def seekable(self, path: str) -> tuple[AbstractFileSystem, str]:
        """The file, or a copy of it from a web server that gives no length or no ranges."""
        if "http" not in self.fs.protocol:
            return self.fs, path
        with suppress(ValueError), self.fs.open(path, cache_type="none") as file:
            if file.seek(1) and len(file.read(1)) == 1:
                return self.fs, path
        copy = self._scratch.new_file()
        with self.fs.open(path, block_size=0) as download, copy.writing() as file:
            shutil.copyfileobj(download, file, 2**20)
        return copy.filesystem, copy.path
