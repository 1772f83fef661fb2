"""Input that cannot be read, refused for what it is, with the call that converts it."""

import os
from typing import Any

CONVERSIONS = {
    "anndata.AnnData": "Pass adata.X, adata.to_df() or an embedding such as adata.obsm['X_pca'].",
    "datasets.Dataset": "Pass its Arrow table, dataset.with_format('arrow')[:].",
    "datasets.DatasetDict": "Pass one split's table, as splits['train'].with_format('arrow')[:].",
    "datasets.IterableDataset": "Save it with dataset.to_parquet(path), and pass "
    "pyarrow.dataset.dataset(path).",
}
SIGNS_OF_NAMES = ("columns", "column_names", "colnames", "var_names", "dims", "keys")


def _name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def refuse_what_is_no_array(data: Any) -> None:
    """Refuse what NumPy would fail on, or would strip of its names."""
    if isinstance(data, str | os.PathLike):
        raise TypeError(
            "Expected data, not text or a path. Read the file first, as with "
            "dask.dataframe.read_parquet(path), or use the chunkdist command."
        )
    for name in filter(CONVERSIONS.get, map(_name, type(data).__mro__)):
        raise TypeError(f"{name} is no table or array that chunkdist reads. {CONVERSIONS[name]}")
    if "bfloat16" in str(getattr(data, "dtype", "")):
        raise TypeError(
            "The array holds bfloat16, which NumPy cannot compute with. Convert it with "
            "x.astype('float32'), or x.float() in PyTorch."
        )
    if any(hasattr(type(data), name) for name in SIGNS_OF_NAMES) and not hasattr(data, "chunks"):
        raise TypeError(
            f"A {_name(type(data))} has names that an array would lose. Convert it to a table, as "
            "with pandas.DataFrame(data) or its own to_pandas()."
        )
