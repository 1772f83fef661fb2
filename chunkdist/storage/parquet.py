"""A table on disk: a folder with one Parquet file for each block of rows."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chunkdist.storage.checksums import CheckedFile
from chunkdist.storage.formats import RUN_AGAIN, Format, Manifest, part_name
from chunkdist.storage.location import Location
from chunkdist.storage.writer import HashingStream, Receipt, Writer

if TYPE_CHECKING:
    import dask.dataframe as dd

MANIFEST_KEY = b"chunkdist_manifest"


def write_part(
    writer: Writer,
    number: int,
    about: dict[str, object],
    frame: pd.DataFrame,
    index: bool,
    schema: pa.Schema | None,
) -> list[Receipt]:
    """Write one block of a table; in the `schema` of an earlier run's parts, if any."""
    table = pa.Table.from_pandas(frame, preserve_index=index, nthreads=1)
    described = table.schema.pandas_metadata
    for column, field in zip(described["columns"], table.schema):
        if pa.types.is_nested(field.type):  # pandas cannot read its own name for such a type.
            column["numpy_type"] = "object"
    metadata = {"pandas": json.dumps(described), "chunkdist": json.dumps(about)}
    table = table.replace_schema_metadata(metadata)
    table = table if schema is None else table.cast(schema)

    # Categories keep their order only in a dictionary, which for other columns just takes time.
    categorical = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]

    def fill(stream: HashingStream) -> None:
        pq.write_table(table, stream, use_dictionary=categorical, write_page_checksum=True)

    return [writer.write(part_name(number), fill)]


def _read_part(file: CheckedFile, result_id: str, columns: list[str] | None = None) -> pd.DataFrame:
    """One block of a table. `result_id` tells dask this result from an earlier one there."""
    part = pq.ParquetFile(pa.BufferReader(file.read(RUN_AGAIN)))
    return _as_frame(part.read(columns, use_threads=False, use_pandas_metadata=True))


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """The table with its lists in Arrow's types, since dask would make text of objects."""
    nested = {kind: pd.ArrowDtype(kind) for kind in table.schema.types if pa.types.is_nested(kind)}
    return table.to_pandas(types_mapper=nested.get)


def schema_of(file: Location) -> pa.Schema:
    with file.reading() as opened:
        return pq.read_schema(opened)


class Parquet(Format):
    # Polars refuses a folder with other kinds of file, so this is a table with no rows.
    """A folder of Parquet files, for tables."""

    manifest_name = "_chunkdist.parquet"
    reader = "pandas.read_parquet"
    unfinished_mark = "0-unfinished.parquet"  # Not valid, and first by name.

    def encode_manifest(self, manifest: Manifest, folder: Location) -> bytes:
        schema = schema_of(folder / part_name(0)) if manifest.files else pa.schema([("i", "int64")])
        content = pa.BufferOutputStream()
        with pq.ParquetWriter(content, schema) as file:
            file.add_key_value_metadata({MANIFEST_KEY: manifest.to_json()})
        return content.getvalue().to_pybytes()

    def read_manifest(self, folder: Location) -> Manifest | None:
        if (content := (folder / self.manifest_name).read_if_there()) is None:
            return super().read_manifest(folder)
        with suppress(pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            return Manifest.from_json(
                pq.read_metadata(pa.BufferReader(content)).metadata[MANIFEST_KEY]
            )
        return None

    def is_manifest_intact(self, folder: Location) -> bool:
        with suppress(pa.ArrowException, OSError, ValueError):
            return schema_of(folder / self.manifest_name).equals(schema_of(folder / part_name(0)))
        return False

    def owns(self, name: str) -> bool:
        is_part = bool(re.fullmatch(r"part-\d+\.parquet", name))
        return is_part or name in (self.manifest_name, self.unfinished_mark)

    def is_readable(self, folder: Location) -> bool:
        return not (folder / self.unfinished_mark).exists()

    def shut_out_readers(self, folder: Location) -> None:
        message = b"This chunkdist result is unfinished. Run its job again.\n"
        (folder / self.unfinished_mark).write(message, durable=True)

    def open(self, files: dict[str, CheckedFile], manifest: Manifest) -> "dd.DataFrame":
        import dask.dataframe as dd  # Slow to import, and many jobs never need it.

        parts = [files[part_name(number)] for number in range(len(files))]
        empty = _as_frame(schema_of(parts[0].location).empty_table())
        return dd.from_map(_read_part, parts, args=[manifest.id], meta=empty)


FORMAT = Parquet()
