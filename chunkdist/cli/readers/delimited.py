"""CSV files as a dask DataFrame."""

import unicodedata
import warnings
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from chunkdist.cli.readers import staging
from chunkdist.cli.readers.cells import FORMS, GAPS, Schema, Survey
from chunkdist.cli.readers.options import Options
from chunkdist.cli.readers.rows import Rows
from chunkdist.runtime.progress import progress_bar


def read_csv(fs: AbstractFileSystem, paths: list[str], options: Options, cleanup: ExitStack) -> Any:
    """Read the text once, now: no column's type is known until its last cell has been seen."""
    stage = staging.CellBatches(paths[0], options, cleanup)
    survey = None
    if (bar := progress_bar("CSV", options.progress, unit=" rows")) is not None:
        cleanup.enter_context(bar)
    for path in paths:
        rows = Rows(fs, path, options)
        places = _places(rows, options)
        survey = survey or Survey(list(places), options)
        if differing := set(places) ^ set(survey.names):
            raise ValueError(f"Only one of {paths[0]} and {path} has column {min(differing)!r}.")
        wanted = np.array([places[name] for name in survey.names])
        for lines, text in rows.batches():
            where = np.arange(len(lines))[:, None] * len(rows.names) + wanted
            cells = pc.utf8_trim_whitespace(pa.array(text, pa.string()).take(where.ravel()))
            survey.add(cells, path, lines)
            stage.add(cells)
            if bar is not None:
                bar.update(len(lines))
    if bar is not None:
        bar.close()
    if survey is None or not stage.batches:
        raise ValueError(f"{paths[0]} has a header but no rows.")
    if options.header is None and not (options.columns or options.label in places):
        _require_header(rows, survey)
    schema = survey.schema(rows.delimiter)
    if "" in schema.kinds and not options.label:
        warnings.warn("The first column has no name, so it labels the rows.", stacklevel=1)
    meta = schema.frame(pa.array([], pa.string()))
    return dd.from_map(
        partial(_partition, schema), stage.batches, meta=meta, enforce_metadata=False
    )


def _partition(schema: Schema, batch: staging.CellBatch) -> pd.DataFrame:
    return schema.frame(staging.load(batch))


def _places(rows: Rows, options: Options) -> dict[str, int]:
    """The position of each column to read, under the user's spelling of its name."""
    # pandas and R leave the first name empty when they write row labels.
    names = [name or (f"column{n + 1}" if n else "") for n, name in enumerate(rows.names)]
    exact = {name: n for n, name in enumerate(names)}
    folded = {_fold(name): n for n, name in enumerate(names)}
    spellings = Counter(map(_fold, names))
    asked = list(options.columns or ())
    # As in the library, a second input may do without the label.
    if options.label and (options.role == "input" or spellings[_fold(options.label)]):
        asked.append(options.label)
    for name in [*asked, *(options.text or ())]:
        if name in exact:
            continue
        if spellings[_fold(name)] != 1:
            shown = ", ".join(repr(known[:40]) for known in names[:20])
            raise ValueError(
                f"{rows.path} has no column {name!r}. Its header starts {shown}; if that is not "
                "the header, pass --skip-rows."
            )
        names[folded[_fold(name)]] = name
    keep = {"", *asked} if options.columns else set(names)
    for name, count in Counter(names).items():
        if count > 1 and name in keep:
            raise ValueError(
                f"{rows.path} has {count} columns named {name!r}. Rename one; or pass "
                "--no-header or --skip-rows if that line is not the header."
            )
    return {name: n for n, name in enumerate(names) if name in keep}


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _require_header(rows: Rows, survey: Survey) -> None:
    """Refuse to spend what may be a row of data on naming the columns."""
    if rows.names == ["", *map(str, range(len(rows.names) - 1))]:
        return  # pandas' names for the columns of a plain array.
    numeric = 2 * survey.counts["numberlike"] > survey.filled
    if rows.title_could_be_header and not numeric.any():
        raise ValueError(
            f"{rows.path}: the line above {rows.names[0]!r} could be a title, or a header that "
            "lacks a name. Name every column, or pass --skip-rows to say where the header is."
        )
    names = [name.lower() for name, number in zip(rows.names, numeric) if number]
    names = [name for name in names if name not in GAPS]
    pattern = f"^({FORMS['numberlike']})$"
    if names and pc.all(pc.match_substring_regex(pa.array(names), pattern)).as_py():
        raise ValueError(
            f"{rows.path}: the header looks like data ({names[0]!r} names a column). Pass "
            "--no-header if it is data, --header if it is not, or --skip-rows to say where it is. "
            "If the line above it is the header, give that a name for every column."
        )
