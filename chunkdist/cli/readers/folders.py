"""Folder names such as ``year=2024`` as columns."""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from chunkdist.cli.readers.options import ReadOptions

NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_columns(paths: list[str], options: ReadOptions, own: Collection[str]) -> pd.DataFrame:
    """A row for each file, and a column for each name that is asked for and not among its `own`."""
    found = [
        dict(unquote(folder).split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
        for path in paths
    ]
    columns = {}
    for name in options.named:
        lacking = [path for path, folders in zip(paths, found) if name not in folders]
        if name in own or len(lacking) == len(paths):
            continue
        if lacking:
            raise ValueError(
                f"{lacking[0]} is in no folder named '{name}=...', as the others are. Move it "
                f"into one, or leave it out with a glob such as 'folder/{name}=*'."
            )
        text = pa.array([None if each[name] == NULL else each[name] for each in found], "string")
        is_only_label = name == options.label and name not in options.keys
        is_text = is_only_label or name in (options.text or ())
        columns[name] = pd.array(text.to_pylist(), "string") if is_text else _typed(text)
    return pd.DataFrame(columns, paths)


def _typed(text: pa.Array) -> pd.api.extensions.ExtensionArray:
    """The names in the first type that holds every value, and keeps unequal ones apart."""
    for kind, dtype in [("int64", "Int64"), ("float64", "float64"), ("timestamp[us]", "M8[us]")]:
        with suppress(pa.ArrowInvalid):
            if len((values := text.cast(kind)).unique()) == len(text.unique()):
                return pd.array(values.to_pylist(), dtype)
    return pd.array(text.to_pylist(), "string")


def with_folder_columns(frame: pd.DataFrame, folders: pd.DataFrame, path: str) -> pd.DataFrame:
    if not len(folders.columns):
        return frame
    own = folders.iloc[np.full(len(frame), folders.index.get_loc(path))]
    return pd.concat([frame, own.set_axis(frame.index)], axis=1)
