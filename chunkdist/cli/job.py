"""One run of a verb: read, compute, write, sum up."""

import logging
import time
from contextlib import ExitStack
from dataclasses import fields, replace
from logging.handlers import BufferingHandler
from typing import Any

import click

import chunkdist
from chunkdist.cli import cluster, console

# Options that the readers use and the verbs take too.
SHARED = {"columns", "label", "numeric_only", "storage_options", "progress", "scratch", "out"}
OWN = {"input", "scheduler", "workers", "traceback"}


def run(verb: str, given: dict[str, Any]) -> None:
    if given["scheduler"] and given["workers"]:
        raise click.UsageError("Give either --scheduler or --workers, not both.")
    started = time.monotonic()
    with console.supervised(given), ExitStack() as cleanup:
        from chunkdist.cli import output, readers
        from chunkdist.metrics import lookup

        # What can fail quickly comes before the reading of a long CSV.
        metric = lookup(given.get("metric", "mahalanobis"))
        cluster.connect(given["scheduler"], given["workers"], cleanup)

        reading = {field.name for field in fields(readers.Options)} & set(given)
        options = readers.Options(**{name: given[name] for name in reading}, mixed=metric.mixed)
        keywords = {
            name: value
            for name, value in given.items()
            if value is not None and name not in (reading - SHARED) | OWN
        }
        data = readers.read(given["input"], options, cleanup)
        for role in {"other", "reference"} & set(keywords):
            keywords[role] = readers.read(given[role], replace(options, role=role), cleanup)

        records = _listen(cleanup)
        result = getattr(chunkdist, verb)(data, **keywords)
        scans: list[Any] = [record for record in records if hasattr(record, "rows")]
        if not given["out"]:
            if verb == "nearest":  # Its size is known before any search; a row has six cells.
                output.require_small(6 * given["k"] * scans[0].rows)
            name = "similarity" if metric.similarity else "distance"
            output.write(verb, result, name, given["progress"])

        sizes = " against ".join(map(_size, scans))
        where = console.redact(given["out"] or "standard output")
        seconds = time.monotonic() - started
        click.echo(f"{verb}: {sizes}; {seconds:.1f} s; result in {where}", err=True)


def _listen(cleanup: ExitStack) -> list[logging.LogRecord]:
    """Collect what the verb logs about its inputs."""
    logger, handler = logging.getLogger("chunkdist"), BufferingHandler(capacity=10**9)
    cleanup.callback(logger.setLevel, logger.level)
    cleanup.callback(logger.removeHandler, handler)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    return handler.buffer


def _size(scan: Any) -> str:
    rows, features = _count(scan.rows, "row"), _count(scan.features, "feature")
    return f"{rows} ({scan.incomplete or 0:,} with gaps) of {features}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
