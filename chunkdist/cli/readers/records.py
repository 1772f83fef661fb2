"""Arrow IPC and JSON Lines: files of typed records, which are read from start to end."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from chunkdist.cli.readers.files import Files, reading
from chunkdist.cli.readers.folders import folder_values, with_values
from chunkdist.cli.readers.text import read_text
from chunkdist.containers.arrow import in_schema, plain_schema, wanted_positions


def read_arrow(files: Files) -> Any:
    return files.spooler.spool(_tables(files, _arrow_tables)).to_dask()


def read_jsonl(files: Files) -> Any:
    return files.spooler.spool(_tables(files, _json_tables)).to_dask()


def _tables(files: Files, read: Callable[[Files, str], Iterator[pa.Table]]) -> Iterator[pa.Table]:
    first, folders = None, None
    for number, path in enumerate(files.paths):
        names = set[str]()
        with reading(path):
            for table in read(files, path):
                names.update(table.column_names)
                folders = folders or folder_values(files, names)
                table = with_values(table, folders[number])
                yield table.select(wanted_positions(table.schema, files.options.wanted))
        first = first or names
        files.require_same_columns(first, path, names or first)


def _arrow_tables(files: Files, path: str) -> Iterator[pa.Table]:
    fs, path = files.seekable(path)
    with fs.open(path) as file:
        is_a_stream = file.read(6) != b"ARROW1"  # Both forms are saved as .arrow.
        file.seek(0)
        reader = pa.ipc.open_stream(file) if is_a_stream else pa.ipc.open_file(file)
        schema = plain_schema(reader.schema)
        batches = reader if is_a_stream else map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            batch.validate(full=True)  # Arrow trusts the stored offsets.
            yield in_schema(pa.table(batch), schema)


def _json_tables(files: Files, path: str) -> Iterator[pa.Table]:
    """A table for each piece of text. Arrow's own stream would keep the first one's types."""
    options = files.options
    for text in filter(str.strip, read_text(files, path)):
        if "NaN" in text or "Infinity" in text:  # Python writes these, and Arrow may refuse them.
            text = re.sub(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity', lambda m: m[1] or "null", text)
        table = _parse_json(text)
        # Arrow takes text that looks like a date for one.
        dates = {field.name for field in table.schema if pa.types.is_timestamp(field.type)}
        dates_as_text = dates & {*options.text, options.label} if options.mixed else dates
        if names := dates_as_text - {*options.measures}:
            fields = [f.with_type(pa.string()) if f.name in names else f for f in table.schema]
            table = _parse_json(text, pa.schema(fields))
        for name in {options.label, *options.keys} & {*table.column_names}:
            if table[name].type == "double" and (abs(table[name].to_numpy()) >= 2**53).any():
                raise ValueError(f"{name!r} has numbers too long to keep. Write them in quotes.")
        yield table


def _parse_json(text: str, schema: pa.Schema | None = None) -> pa.Table:
    content = text.encode()
    try:
        return pa.json.read_json(
            pa.BufferReader(content),
            pa.json.ReadOptions(block_size=len(content) + 1),
            pa.json.ParseOptions(explicit_schema=schema),
        )
    except pa.ArrowInvalid as error:
        cause = re.sub(r"\.?( in row \d+)?$", "", str(error))  # It counts from the piece's start.
        remedy = "Give one JSON object on each line, with one type for each field."
        raise ValueError(f"{cause}. {remedy}") from error
