"""A text file in pieces of whole rows, with one row on each line."""

import re
from collections.abc import Callable, Iterable, Iterator

import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from chunkdist.cli.readers.options import ReadOptions
from chunkdist.cli.readers.paths import compression

MAX_LINE = 2**24
FIRST_PIECE = 2**18  # Characters. The header is found in it, so --memory must not change it.
QUOTED = r'"[^"\n]*(?:""[^"\n]*)*"'


def read_text(fs: AbstractFileSystem, path: str, options: ReadOptions, size: int) -> Iterator[str]:
    """Whole lines, about `size` characters at a time."""
    encoding, wanted = options.encoding or "utf-8", FIRST_PIECE
    try:
        with fs.open(path, "rt", compression=compression(path), encoding=encoding) as file:
            for _ in range(options.skip_rows or 0):
                file.readline()
            while start := file.read(wanted):
                lines = [file.readline(MAX_LINE) for _ in range(8)]  # Several, however long.
                if max(map(len, lines)) == MAX_LINE:
                    raise ValueError(f"a line is over the limit of {MAX_LINE:,} characters.")
                text, wanted = "".join([start, *lines]).replace("\ufeff", ""), size
                yield text if text.endswith("\n") else text + "\n"
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Pass --encoding: "
            "Excel on Windows writes cp1252, or utf-16 for 'Unicode text'."
        ) from error
    except Exception as error:  # Each decompressor has error types of its own.
        raise ValueError(f"Cannot read {path}: {error}") from error


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") if "\r" in text else 0)


def whole_rows(pieces: Iterable[str], delimiter: str, where: Callable[[int], str]) -> Iterator[str]:
    """Cut between rows only. A line break in a quoted cell becomes CR, which decoding never gives.

    Arrow would let a stray quote swallow the rows after it, so quotes are checked here. `where`
    names the line that comes so many after those already given.
    """
    mark = re.escape(delimiter)
    plain_rows = rf'^( *({QUOTED}|[^" {mark}\n][^{mark}\n]*)?[{mark}\n])*$'
    quoted_cell = rf'(?<![^{mark}\n]) *"[^"]*(?:""[^"]*)*("?)'

    def refusal(before: str) -> ValueError:
        return ValueError(
            f"{where(count_lines(before))}: a quoted cell does not end properly. "
            "Correct the quotes; or pass --no-quotes if they are ordinary characters, or "
            f"--delimiter if it is not {delimiter!r}."
        )

    def on_one_line(cell: re.Match[str]) -> str:
        if cell[1] and cell.string[cell.end()] not in (delimiter, "\n"):
            raise refusal(cell.string[: cell.start()])
        return cell[0].replace("\n", "\r")

    unfinished = ""
    for piece in pieces:
        text, unfinished = unfinished + piece, ""
        if '"' in text and not pc.match_substring_regex(text, plain_rows).as_py():
            text = re.sub(quoted_cell, on_one_line, text)
            end = text.rfind("\n") + 1
            text, unfinished = text[:end], text[end:]
        yield from [text] if text else []
        if len(unfinished) > MAX_LINE:
            break
    if unfinished:
        raise refusal("")
