"""The ``chunkdist`` command. Heavy imports wait until a job runs, so that help is instant."""

from collections.abc import Callable
from typing import Any

import click

from chunkdist.cli import options

EXAMPLES = """\b
Examples:
  chunkdist pairwise samples.csv --label name
  chunkdist within stores.csv --metric haversine --columns lat,lon --threshold 5
  chunkdist outliers 'readings/*.csv.gz' --numeric-only --out scores.parquet
  chunkdist pairwise sst.nc --dim time --metric pearson --workers 4 --out r.zarr
  chunkdist nearest s3://bucket/embeddings/ -k 10 --metric cosine \\
      --scheduler tcp://head:8786 --out s3://bucket/knn.parquet
"""


@click.group(epilog=EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="chunkdist")
def main() -> None:
    """Exact distances and similarities for data too big for memory.

    INPUT is Parquet, Arrow, CSV, Excel, JSON Lines, Zarr, NetCDF, .npy, .npz or .mtx: a file,
    folder, glob or URL. The result goes to standard output as CSV, or to --out, where a stopped
    job resumes.
    """


def _verb(
    name: str, summary: str, example: str, own: list[Callable], can_store: bool = True
) -> None:
    def command(**given: Any) -> None:
        from chunkdist.cli.job import run

        run(name, {"out": None} | given)

    storing = options.STORING if can_store else []
    for option in reversed([click.argument("input"), *own, *storing, *options.COMMON]):
        command = option(command)
    main.command(name, help=summary, epilog=f"\b\nExample:\n  chunkdist {name} {example}")(command)


_verb(
    "pairwise",
    "The distance between every pair of rows.",
    "samples.csv --label name --metric cosine",
    [*options.METRIC, *options.OTHER, options.BY_DIMENSION],
)
_verb(
    "nearest",
    "The k closest rows to each row.",
    "vectors.parquet -k 10 --out knn.parquet",
    [options.K, options.CUTOFF, *options.METRIC, *options.SEARCH, *options.EDGES],
)
_verb(
    "within",
    "The pairs of rows at least as close as a threshold.",
    "stores.csv --metric haversine --threshold 5",
    [options.THRESHOLD, *options.METRIC, *options.SEARCH, *options.EDGES],
)
_verb(
    "match",
    "One-to-one pairs, the closest first.",
    "treated.csv --other controls.csv --by sex --threshold 0.5",
    [options.CUTOFF, *options.METRIC, *options.SEARCH, options.INCLUDE],
)
_verb(
    "classify",
    "The class that most of each row's k nearest have.",
    "new.csv --other known.csv --classes species -k 5",
    [*options.CLASSIFY, options.CUTOFF, *options.METRIC, *options.SEARCH],
)
_verb(
    "count-within",
    "How many rows are at least as close to each row as a threshold.",
    "stores.csv --metric haversine --threshold 5 --weights sales",
    [options.THRESHOLD, *options.METRIC, *options.SEARCH, options.ABSOLUTE, options.WEIGHTS],
)
_verb(
    "clusters",
    "A cluster number for each row, as DBSCAN gives it.",
    "vectors.parquet --metric cosine --threshold 0.05",
    [options.THRESHOLD, options.MIN_SAMPLES, *options.METRIC, options.BY],
)
_verb(
    "hdbscan",
    "A cluster number for each row, as HDBSCAN gives it.",
    "vectors.parquet --metric cosine --min-cluster-size 15",
    [*options.HDBSCAN, *options.METRIC, options.BY],
)
_verb(
    "kmedoids",
    "Clusters around k of the rows.",
    "customers.csv --metric gower -k 5",
    [*options.KMEDOIDS, *options.METRIC, options.BY],
)
_verb(
    "linkage",
    "The merges of a hierarchy of the rows.",
    "samples.csv --label name --method ward",
    [options.METHOD, *options.METRIC],
    can_store=False,
)
_verb(
    "deduplicate",
    "Which rows to keep, and the original of each other row.",
    "vectors.parquet --metric cosine_similarity --threshold 0.95",
    [options.THRESHOLD, *options.METRIC, options.BY],
)
_verb(
    "diverse",
    "k rows, each as far as can be from those before.",
    "molecules.parquet --metric tanimoto -k 100",
    [options.PICKS, *options.METRIC],
    can_store=False,
)
_verb(
    "silhouette",
    "How well each row fits its cluster.",
    "cells.csv --labels cell_type",
    [options.LABELS, *options.METRIC, options.BY],
)
_verb(
    "outliers",
    "Each row's Mahalanobis distance from the centre.",
    "readings.csv --numeric-only --robust",
    options.OUTLIERS,
)


@main.command()
def metrics() -> None:
    """List the metrics, with their kind, parameters and formula."""
    from chunkdist.metrics import REGISTRY

    table = [("metric", "kind", "parameters", "formula")]
    for name, metric in REGISTRY.items():
        kind = "similarity" if metric.similarity else "distance"
        formula = metric.formula if name == metric.name else f"same as {metric.name}"
        table.append((name, kind, ",".join(metric.family.parameters) or "-", formula))
    widths = [max(map(len, column)) for column in zip(*table)]
    for row in table:
        # As bytes, since the formulas' signs are missing from some locales' encodings.
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip().encode())


@main.command()
def warm() -> None:
    """Compile all loops into the cache on disk, as when building a container image."""
    from chunkdist.cli import warming
    from chunkdist.loops.disk_cache import folders

    warming.warm()
    filled = [str(folder) for folder in folders() if folder.is_dir() and any(folder.iterdir())]
    if not filled:
        raise click.ClickException("No folder took the code. Set NUMBA_CACHE_DIR to one that can.")
    click.echo(f"The compiled code is in {' and '.join(filled)}.", err=True)
