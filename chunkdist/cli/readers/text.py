"""A text file in pieces of whole lines."""

import io
import json
from collections.abc import Iterator

from chunkdist.cli.readers.files import Files, reading
from chunkdist.cli.readers.paths import compression

MAX_LINE = 2**24
FIRST_PIECE = 2**18  # Characters. The header is found in it, so --memory must not change it.
PIECE = 2**22
CHARACTER_BYTES = 48  # At the peak of a piece of one-digit cells that each need a look.


def read_text(files: Files, path: str) -> Iterator[str]:
    """Whole lines, as many at a time as the memory allows."""
    options, wanted = files.options, FIRST_PIECE
    size = min(PIECE, max(files.spooler.budget.task_bytes // CHARACTER_BYTES, 2**16))
    with reading(path), files.fs.open(path, compression=compression(path)) as opened:
        content = io.BufferedReader(opened)
        encoding = options.encoding or json.detect_encoding(content.peek(4))  # By its mark.
        file = io.TextIOWrapper(content, encoding)
        try:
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
                f"it is not {encoding} text ({error}). Pass --encoding: "
                "Excel on Windows writes cp1252."
            ) from error
