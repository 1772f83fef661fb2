"""Folder names such as ``year=2024`` as columns."""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from chunkdist.cli.readers.files import Files

NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_values(files: Files, own: Collection[str]) -> list[dict[str, pa.Scalar]]:
    """For each file, a value for each name that is asked for and not among its `own` columns."""
    options, columns = files.options, {}
    found = [
        dict(unquote(folder).split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
        for path in files.paths
    ]
    for name in options.named:
        lacking = [path for path, folders in zip(files.paths, found) if name not in folders]
        if name in own or len(lacking) == len(found):
            continue
        if lacking:
            raise ValueError(
                f"{lacking[0]} is in no folder named '{name}=...', as the others are. Move it "
                f"into one, or leave it out with a glob such as 'folder/{name}=*'."
            )
        text = pa.array([None if each[name] == NULL else each[name] for each in found], "string")
        is_only_label = name == options.label and name not in options.keys
        columns[name] = text if is_only_label or name in options.text else _typed(text)
    return [{name: values[n] for name, values in columns.items()} for n in range(len(found))]


def _typed(text: pa.Array) -> pa.Array:
    """The names in the first type that holds every value, and keeps unequal ones apart."""
    for kind in ("int64", "float64", "timestamp[us]"):
        with suppress(pa.ArrowInvalid):
            if len((values := text.cast(kind)).unique()) == len(text.unique()):
                return values
    return text


def with_values(table: pa.Table, values: dict[str, pa.Scalar]) -> pa.Table:
    for name, value in values.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table
