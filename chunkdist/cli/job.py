"""One run of a verb: read, compute, write, sum up."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import click

from chunkdist.cli import cluster, console

if TYPE_CHECKING:
    from chunkdist.space.first_pass import Counts
    from chunkdist.space.request import Request

# Options that the readers use and the verbs take too.
SHARED = {
    "columns", "label", "numeric_only", "storage_options", "progress", "scratch", "out", "memory",
}  # fmt: skip
OWN = {"input", "scheduler", "workers", "traceback"}


def run(verb: str, given: dict[str, Any]) -> None:
    if given["scheduler"] and given["workers"]:
        raise click.UsageError("Give either --scheduler or --workers, not both.")
    started = time.monotonic()
    with console.supervised(given), ExitStack() as cleanup:
        from chunkdist.cli import readers
        from chunkdist.metrics import lookup
        from chunkdist.runtime.budget import with_defaults
        from chunkdist.space import first_pass
        from chunkdist.space.request import KEY_ROLES

        given = with_defaults(given)
        given["progress"] = "slow" if given["progress"] is None else given["progress"]

        # What can fail quickly comes before the reading of a long CSV.
        metric = lookup(given.get("metric", "mahalanobis"))
        cluster.connect(given["scheduler"], given["workers"], cleanup)

        reading = {field.name for field in fields(readers.ReadOptions)} & set(given)
        keys = [name for role in KEY_ROLES for name in _as_names(given.get(role))]
        options = readers.ReadOptions(
            **{name: given[name] for name in reading},
            mixed=metric.family.columns == "mixed",
            exact_integers=metric.family.columns == "identifiers",
            keys=keys,
            measures=[*_as_names(given.get("weights")), *_with_windows(given)],
        )
        keywords = {
            name: value
            for name, value in given.items()
            if value is not None and name not in (reading - SHARED) | OWN
        }
        sides = {"data": (given["input"], options)}
        for role in {"other", "reference"} & set(keywords):
            theirs = replace(options, role=role, label=given.get("other_label") or options.label)
            sides[role] = given[role], theirs
        keywords |= zip(sides, readers.read_together([*sides.values()], cleanup))
        data = keywords.pop("data")

        if hasattr(data, "tocsr"):  # It is in memory, and what follows takes a lazy result.
            keywords.setdefault("chunks", "auto")
        request = replace(_request(verb, {"data": data, **keywords}), counts_gaps=True)
        result, counts, scratch = first_pass.run(request)
        cleanup.callback(scratch.remove)
        if not given["out"]:
            from chunkdist.cli import output  # It needs xarray, which is slow to import.

            is_full = not request.options.keys and request.options.threshold is None
            if verb == "nearest" and is_full:  # Its size is known; a row has six cells.
                output.require_small(6 * given["k"] * counts[0].rows)
            name = "similarity" if metric.similarity else "distance"
            output.write(verb, result, name, given["progress"], counts[0].is_renumbered)

        sizes = " against ".join(map(_size, counts))
        where = console.redact(given["out"] or "standard output")
        seconds = time.monotonic() - started
        click.echo(f"{verb}: {sizes}; {seconds:.1f} s; result in {where}", err=True)


def _as_names(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _with_windows(given: dict[str, Any]) -> list[str]:
    windows = [given[role] for role in ("by", "exclude") if isinstance(given.get(role), dict)]
    return [name for each in windows for name, size in each.items() if size != 0]


def _request(verb: str, arguments: dict[str, Any]) -> "Request":
    from chunkdist.space.request import Request
    from chunkdist.verbs import matrix, neighbors, outlier_scores, summaries

    if verb == "outliers":
        return outlier_scores.outlier_request(arguments)
    verbs: dict[str, Any] = {
        "pairwise": matrix.PAIRWISE,
        "nearest": neighbors.NEAREST,
        "within": neighbors.WITHIN,
        "count-within": summaries.COUNT_WITHIN,
        "clusters": summaries.CLUSTERS,
        "silhouette": summaries.SILHOUETTE,
    }
    return Request.of(verbs[verb], arguments)


def _size(counts: "Counts") -> str:
    rows, features = _count(counts.rows, "row"), _count(counts.features, "feature")
    return f"{rows} ({counts.incomplete or 0:,} with gaps) of {features}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
