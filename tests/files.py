"""Reading files as the command does."""

from contextlib import ExitStack

from chunkdist.cli.readers import ReadOptions, read_together, text
from chunkdist.containers.spooling import Spooler


def opened(path, cleanup=None, **options):
    return read_together([(str(path), ReadOptions(**options))], cleanup or ExitStack())[0]


def loaded(path, **options):
    with ExitStack() as cleanup:
        return opened(path, cleanup, **options).compute()


def stage_in_pieces(monkeypatch, characters):
    """Treat even a small file as a large one."""
    monkeypatch.setattr(text, "FIRST_PIECE", 1)
    monkeypatch.setattr(text, "PIECE", characters)
    monkeypatch.setattr(Spooler, "part_bytes", 20 * characters)
    monkeypatch.setattr(Spooler, "bytes_to_hold", 0)
