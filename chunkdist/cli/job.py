"""One run of a verb: read, compute, write, sum up."""

import logging
import signal
import sys
import time
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields, replace
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

import chunkdist
from chunkdist.cli import console

if TYPE_CHECKING:
    from chunkdist.cli.readers import ReadOptions
    from chunkdist.space.inputs import Input
    from chunkdist.space.space import Space

# Options that the readers use and the verbs take too.
SHARED = {
    "columns", "label", "numeric_only", "storage_options", "progress", "scratch", "out", "memory",
}  # fmt: skip
OWN = {"input", "scheduler", "workers", "traceback"}
KEY_ROLES = ("by", "exclude", "labels", "weights", "classes", "include")


def run(verb: str, given: dict[str, Any]) -> None:
    if given["scheduler"] and given["workers"]:
        raise click.UsageError("Give either --scheduler or --workers, not both.")
    started = time.monotonic()
    with console.supervised(given), ExitStack() as cleanup:
        from chunkdist.cli import readers
        from chunkdist.metrics import lookup
        from chunkdist.runtime.budget import with_defaults
        from chunkdist.space import first_pass

        given = with_defaults(given)
        given["progress"] = "slow" if given["progress"] is None else given["progress"]
        if given["progress"] and sys.stderr.isatty():
            cleanup.enter_context(console.telling_of_compiling())

        # What can fail quickly comes before the reading of a long CSV.
        metric = lookup(given.get("metric", "mahalanobis"))
        _connect(given["scheduler"], given["workers"], cleanup)

        reading = {field.name for field in fields(readers.ReadOptions)} & set(given)
        keys = [name for role in KEY_ROLES for name in _as_names(given.get(role))]
        options = readers.ReadOptions(
            **{name: given[name] for name in reading if given[name] is not None},
            mixed=metric.family.columns == "mixed",
            exact_integers=metric.family.columns == "identifiers",
            keys=keys,
            measures=[
                *_as_names(given.get("weights")),
                *_as_names(given.get("include")),
                *_with_windows(given),
            ],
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
        spaces: list[Space] = []

        def observe(space: "Space") -> None:
            spaces.append(space)
            for (role, (_, own)), read in zip(sides.items(), space.inputs):
                _name_columns_left_out(keywords.get(role, data), read, own)

        cleanup.callback(first_pass.observer.reset, first_pass.observer.set(observe))
        result = getattr(chunkdist, verb.replace("-", "_"))(data, **keywords)
        (space,) = spaces
        cleanup.callback(space.scratch.remove)
        if not given["out"]:
            from chunkdist.cli import output  # It needs xarray, which is slow to import.

            if verb == "nearest" and not keys and given["threshold"] is None:
                output.require_small(6 * given["k"] * len(space.x.rows))  # Six cells a row.
            is_renumbered = space.x.table.samples.is_renumbered
            output.write(verb, result, metric.value_name, given["progress"], is_renumbered)

        sizes = " against ".join(map(_size, space.inputs))
        where = console.redact(given["out"] or "standard output")
        seconds = time.monotonic() - started
        click.echo(f"{verb}: {sizes}; {seconds:.1f} s; result in {where}", err=True)


def _name_columns_left_out(table: Any, read: "Input", options: "ReadOptions") -> None:
    """Warn of the columns that the verb had no use for, unless the user chose the features."""
    names = getattr(table, "data_vars" if hasattr(type(table), "coords") else "columns", ())
    used = {*(read.table.encoding or ()), *options.named}
    if not options.columns and (left_out := [str(name) for name in names if name not in used]):
        reason = ", as not numbers" if options.numeric_only else ""
        warnings.warn(f"Left out{reason}: {', '.join(left_out)}.", stacklevel=1)


def _as_names(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _with_windows(given: dict[str, Any]) -> list[str]:
    windows = [given[role] for role in ("by", "exclude") if isinstance(given.get(role), dict)]
    return [name for each in windows for name, size in each.items() if size != 0]


def _size(each: "Input") -> str:
    rows, features = _count(len(each.rows), "row"), _count(each.features.size, "feature")
    return f"{rows} ({each.survey.incomplete if each.survey else 0:,} with gaps) of {features}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _ignore_interrupts() -> None:
    """Make a worker ignore Ctrl-C, since stopping it is the command's job."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect(scheduler: str | None, workers: int | None, cleanup: ExitStack) -> None:
    """Make a client the default until ``cleanup`` closes."""
    if not scheduler and not workers:
        return
    import dask
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    from chunkdist.runtime.cluster import wait_for_workers

    if workers:
        # Private, since workers spill data there, and removed even if they are killed.
        home = dask.config.get("temporary-directory", None)
        folder = TemporaryDirectory(prefix="chunkdist-", dir=home, ignore_cleanup_errors=True)
        cluster = LocalCluster(
            local_directory=cleanup.enter_context(folder),
            n_workers=workers,
            threads_per_worker=max(1, CPU_COUNT // workers),
            host="127.0.0.1",
            # With None, the status pages would still be served, and on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "local_directory": folder.name},
            # Workers would log each refusal with a traceback; the command reports it itself.
            silence_logs=logging.CRITICAL,
        )
        cleanup.enter_context(Client(cleanup.enter_context(cluster))).run(_ignore_interrupts)
        return
    wait_for_workers(cleanup.enter_context(Client(scheduler)))
