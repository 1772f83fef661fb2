"""The options, each named after the keyword or the field of ``readers.Options`` that it sets."""

import csv
import json
from collections.abc import Callable
from typing import Any

import click
from click import Choice, IntRange, option

FORMATS = ["csv", "excel", "jsonl", "parquet", "arrow", "zarr", "netcdf", "npy", "npz", "mtx"]


def _names(text: str) -> list[str]:
    """Split at commas; a name that holds one goes in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def _windows(text: str) -> dict[str, float | str]:
    windows: dict[str, float | str] = {}
    for item in _names(text):
        name, _, window = item.rpartition("=") if "=" in item else (item, "", "0")
        try:
            windows[name.strip()] = float(window)
        except ValueError:
            windows[name.strip()] = window.strip()
    return windows


def _numbers(text: str) -> Any:
    try:
        return json.loads(text if text.lstrip().startswith(("[", "{")) else f"[{text}]")
    except ValueError:
        raise ValueError(f"""{text!r} is neither 1,2,0.5 nor JSON such as {{"x": 2}}.""") from None


def _mapping(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):  # The text may hold a password, so it is not quoted.
        raise click.BadParameter('expected a JSON object, such as {"anon": true}.') from None


def _delimiter(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1:
        raise ValueError(f"{text!r} is not one character, 'tab' or 'space'.")
    return text


def _rows(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _share(text: str) -> float | str:
    return text if text == "oas" else float(text)


def _listed(name: str, help: str) -> Callable:
    return option(name, type=_names, metavar="A,B", help=help)


def _flag(name: str, help: str) -> Callable:
    return option(name, is_flag=True, help=help)


def _k(help: str) -> Callable:
    return option("-k", "--k", type=IntRange(1), required=True, help=help)


K = _k("Neighbours for each row.")
THRESHOLD = option(
    "--threshold", type=float, required=True, help="Largest distance, or smallest similarity."
)
CUTOFF = option("--threshold", type=float, help="Use only pairs that are at least this close.")
METRIC = [
    option("--metric", default="euclidean", show_default=True, help="See `chunkdist metrics`."),
    option("-p", "--p", type=float, help="The power of minkowski."),
    option("-w", "--w", type=_numbers, metavar="1,2", help="Weights, in order or as JSON by name."),
    option("--V", "V", type=_numbers, metavar="1,2", help="Variances for seuclidean, likewise."),
    option("--VI", "VI", type=_numbers, metavar="JSON", help="Inverse covariance for mahalanobis."),
    option("--shrinkage", type=_share, metavar="0.1|oas", help="Of mahalanobis's correlations."),
    option("--packed", is_flag=True, default=None, help="Read each integer as its bits."),
    option("--between", type=Choice(["rows", "columns"]), help="What to compare; default rows."),
    option("--min-periods", type=IntRange(1), help="Fewest shared features, when omitting gaps."),
]
OTHER = [
    option("--other", metavar="INPUT", help="Compare with these rows, not with each other."),
    option("--other-label", metavar="COLUMN", help="What names its rows, if that is not --label."),
]
BY = option(
    "--by",
    type=_windows,
    metavar="A,B=5",
    help="Pair only rows that agree in these columns, or differ by no more than this.",
)
BY_DIMENSION = _listed("--by", "NetCDF, Zarr: make one matrix for each step of this dimension.")
SEARCH = [
    *OTHER,
    BY,
    option(
        "--exclude",
        type=_windows,
        metavar="A,B=30D",
        help="Never pair rows that agree in these columns, or differ by no more than this.",
    ),
]
ABSOLUTE = _flag("--absolute", "Go by the absolute value of a similarity.")
INCLUDE = _listed("--include", "Columns of the corpus to put beside each pair.")
EDGES = [ABSOLUTE, _flag("--p-values", "Add p-values, for a correlation."), INCLUDE]
CLASSIFY = [
    option("--classes", type=_names, required=True, metavar="A,B", help="Each known row's class."),
    _k("Neighbours that vote."),
    option("--vote", type=Choice(["majority", "distance"]), help="Default majority."),
]
WEIGHTS = option("--weights", metavar="COLUMN", help="Add these up instead of counting.")
MIN_SAMPLES = option(
    "--min-samples",
    type=IntRange(1),
    default=1,
    help="Close rows that a core row has, with itself.",
)
LABELS = option("--labels", type=_names, required=True, metavar="A,B", help="Each row's cluster.")
OUTLIERS = [
    option("--alpha", default=0.025, show_default=True, help="Share of clean rows to flag."),
    _flag("--robust", "Use the minimum covariance determinant."),
    option("--reference", metavar="INPUT", help="Take the centre and covariance from these rows."),
    _listed("--by", "Give each group of these columns its own centre and covariance."),
    _flag("--explain", "Name the feature that is most to blame."),
]
HDBSCAN = [
    option("--min-cluster-size", type=IntRange(2), required=True, help="Fewest rows in a cluster."),
    option("--min-samples", type=IntRange(1), help="Rows that show the density; default as many."),
]
KMEDOIDS = [
    _k("Clusters."),
    option("--seed", type=IntRange(0), help="Chooses the medoids to start from; default 0."),
]
METHOD = option(
    "--method", type=Choice(["single", "ward", "average", "complete"]), help="Default single."
)
PICKS = _k("Rows to pick.")
STORING = [
    option("--out", metavar="PATH", help="Store the result: .zarr for pairwise, else .parquet."),
    _flag("--overwrite", "Compute again, and replace the chunkdist result at --out."),
]
COMMON = [
    _listed("--columns", "The feature columns."),
    option("--label", metavar="COLUMN", help="The column that names the rows."),
    _flag("--numeric-only", "Leave out columns that are not numbers."),
    _listed("--variable", "NetCDF, Zarr: the variable or variables to read."),
    _listed("--dim", "NetCDF, Zarr: the feature dimensions."),
    option("--nan-policy", type=Choice(["propagate", "omit", "raise"]), help="Default propagate."),
    option("--dtype", type=Choice(["float32", "float64"]), help="Precision of the result."),
    option("--memory", metavar="SIZE", help="Working memory for each process, such as 2GB."),
    option("--chunks", type=_rows, metavar="ROWS", help="Rows in a block."),
    option("--scratch", metavar="PATH", help="Where to stage input; default beside --out."),
    option("--workers", type=IntRange(1), metavar="N", help="Start a local dask cluster."),
    option("--scheduler", metavar="ADDRESS", help="Join a running dask cluster."),
    option(
        "--storage-options",
        type=_mapping,
        metavar="JSON",
        envvar="CHUNKDIST_STORAGE_OPTIONS",
        show_envvar=True,
        help="fsspec's options for URLs.",
    ),
    option("--progress/--no-progress", default=None, help="Default: for steps that take long."),
    option("--format", type=Choice(FORMATS), help="Default: by file name."),
    option("--sheet", metavar="NAME", help="Excel: the sheet to read, if several have values."),
    option("--delimiter", type=_delimiter, metavar="CHAR", help="CSV: a character, tab or space."),
    option("--quotes/--no-quotes", default=None, help='CSV: whether " encloses cells.'),
    option("--decimal", type=Choice([".", ","]), help="CSV: the decimal mark."),
    option("--encoding", metavar="NAME", help="CSV: such as cp1252 or utf-16; default utf-8."),
    _listed("--na-values", "CSV: further spellings of a gap."),
    _listed("--text", "CSV: columns that are text, however they look."),
    option("--skip-rows", type=IntRange(0), metavar="N", help="CSV: lines above the header."),
    option("--header/--no-header", default=None, help="CSV: whether a line names the columns."),
    _flag("--keep-total", "CSV: a last row named Total is data."),
    _flag("--traceback", "Show where an error arose, for a bug report."),
]
