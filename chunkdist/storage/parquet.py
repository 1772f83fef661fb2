"""A table on disk: a folder with one Parquet file for each block of rows."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chunkdist.runtime.budget import Grid
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call
from chunkdist.storage.location import Place
from chunkdist.storage.store import FORMAT, MARKER, Store, Writer

WAVE = 16  # Blocks in one graph, for each thread.


def _name(number: int) -> str:
    return f"part-{number:07}.parquet"


def _write(
    writer: Writer, name: str, about: str, tables: Iterable[pd.DataFrame], index: bool
) -> None:
    with writer.file(name).writing() as file:
        parquet = None
        for frame in [tables] if isinstance(tables, pd.DataFrame) else tables:
            table = pa.Table.from_pandas(frame, preserve_index=index, nthreads=1)
            schema = table.schema.with_metadata({**table.schema.metadata, "chunkdist": about})
            parquet = parquet or pq.ParquetWriter(file, schema, use_dictionary=False)
            parquet.write_table(table)
        assert parquet is not None
        parquet.close()


def _read(part: Place, job: str, columns: list[str] | None = None) -> pd.DataFrame:
    """`job` tells dask this result from an earlier one at the same path."""
    with part.fs.open(part.path) as file:
        return pd.read_parquet(file, columns=columns)


class ParquetStore(Store):
    suffix = ".parquet"

    def is_published(self, folder: Place) -> bool:
        return not (folder / MARKER).exists()

    def withdraw(self) -> None:
        (self.folder / MARKER).write(b"This chunkdist result is unfinished. Run its job again.\n")

    def missing(self) -> set[str]:
        sizes, names = self.folder.sizes(), set(map(_name, range(len(self.manifest["plan"]))))
        present = [name for name in names if sizes.get(name, 0) > 8]
        paths, ends = [(self.folder / name).path for name in present], [sizes[n] for n in present]
        tails = self.folder.fs.cat_ranges(paths, [end - 4 for end in ends], ends)
        return names - {name for name, tail in zip(present, tails) if tail == b"PAR1"}

    def write(
        self, writer: Writer, make: Callable[[slice], Call], index: bool, runner: Runner, title: str
    ) -> None:
        """Store what `make` gives for each span of rows: a DataFrame, or an iterator of them."""
        sizes, missing = self.manifest["plan"], self.missing()
        about = json.dumps({"format": FORMAT, **self.manifest["about"]})
        calls = (
            Call(_write, writer, _name(number), about, make(span), index)
            for (number,), span, _ in Grid((tuple(sizes),))
            if _name(number) in missing
        )
        with runner.bar(title, len(sizes), len(sizes) - len(missing)) as bar:
            for _ in runner.waves(calls, WAVE * runner.budget.slots, bar):
                pass
        self.verify(writer)
        (self.folder / MARKER).remove()
        self.close_up()

    def read(self) -> Any:
        import dask.dataframe as dd  # Slow to import, and many jobs never need it.

        # dask's own reader would take brackets or a star in the path for a pattern.
        parts = [self.out / _name(number) for number in range(len(self.manifest["plan"]))]
        with self.out.fs.open(parts[0].path) as file:
            empty = pq.read_schema(file).empty_table().to_pandas()
        return dd.from_map(_read, parts, args=[self.manifest["ordered"]], meta=empty)


STORE = ParquetStore
