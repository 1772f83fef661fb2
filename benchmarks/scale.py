"""Peak memory and time at two sizes; disk and cluster speed. Usage: scale.py [GROUP ...]

It needs about 15 GB of temporary disk space, and a Unix system.
"""

from timing import best_times, header, row, run_groups  # isort: skip

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client
from samples import settlements

import chunkdist

BUDGET = "512MB"


def uniform(rows, features, chunks):
    return da.random.default_rng(2).random((rows, features), "float32", chunks=chunks)


def huge_output(folder, size):
    """A 0.7 or 7 GB matrix to Zarr"""
    x = np.random.default_rng(2).random((int(9400 * size**0.5), 64))
    return lambda: chunkdist.pairwise(x, out=folder / "d.zarr", memory=BUDGET)


def _table(folder, size):
    if not (folder / "t").exists():
        values = uniform(3_000_000 * size, 8, (250_000, 8)).astype(float)
        dd.from_dask_array(values, list("abcdefgh")).to_parquet(folder / "t", write_index=False)
    return dd.read_parquet(folder / "t")


def few_rows(folder, size):
    """3 or 30 million rows of Parquet against 3 rows, Mahalanobis"""
    df, some = _table(folder, size), np.eye(3, 8)
    return lambda: df.dist.pairwise("mahalanobis", other=some, memory=BUDGET).max().compute()


def columns(folder, size):
    """The same table's columns, Pearson"""
    df = _table(folder, size)
    return lambda: df.dist.pairwise("pearson", between="columns", memory=BUDGET).compute()


def scores(folder, size):
    """The same table's robust outlier scores, to Parquet"""
    df = _table(folder, size)
    return lambda: df.dist.outliers(robust=True, out=folder / "o.parquet", memory=BUDGET)


def many_features(folder, size):
    """400 rows of 0.1 or 1 million features, Pearson"""
    x = uniform(400, 100_000 * size, (200, 20_000))
    return lambda: chunkdist.pairwise(x, "pearson", memory=BUDGET).compute()


def both_sides(folder, size):
    """Nearest rows between two inputs of 25 or 250 MB each, 4,000 features"""
    x = uniform(1560 * size, 4000, (520, 4000))
    return lambda: chunkdist.nearest(x + 1, 5, other=x, out=folder / "n.parquet", memory=BUDGET)


def places(folder, size):
    """The nearest among 0.5 or 5 million places, haversine, to Parquet"""
    x = da.concatenate(
        [
            da.from_delayed(dask.delayed(settlements)(250_000, n), (250_000, 2), float)
            for n in range(2 * size)
        ]
    )
    return lambda: chunkdist.nearest(x, 1, "haversine", out=folder / "n.parquet", memory=BUDGET)


def small_groups(folder, size):
    """The nearest in groups of 50, among 0.3 or 3 million rows of 64, to Parquet"""
    x = uniform(300_000 * size, 64, (50_000, 64))
    keys = np.arange(len(x)) % (len(x) // 50)
    return lambda: chunkdist.nearest(x, 1, by=keys, out=folder / "n.parquet", memory=BUDGET)


def large_corpus(folder, size):
    """4,000 queries against 0.6 or 6 million rows of 64"""
    x = uniform(600_000 * size, 64, (50_000, 64))
    queries = np.random.default_rng(3).random((4000, 64), "float32")
    return lambda: chunkdist.nearest(queries, 5, other=x, memory=BUDGET).indices.compute()


def _measure(case, folder, size, run):
    job = case(folder, size)
    if not run:
        return None
    chunkdist.nearest(np.eye(20), 1)  # Loads the compiler, which is not working memory.
    idle, start = psutil.Process().memory_info().rss, time.perf_counter()
    job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return f"{(peak - idle) / 1e6:.0f} MB, {time.perf_counter() - start:.1f} s"


def memory():
    header(
        f"Peak memory above idle, and time, with memory={BUDGET!r}", "Job", "Small", "10 times that"
    )
    spawn = multiprocessing.get_context("spawn")
    for case in (
        huge_output,
        few_rows,
        columns,
        scores,
        many_features,
        both_sides,
        large_corpus,
        places,
        small_groups,
    ):
        cells = []
        for size in (1, 10):
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
            ):
                pool.submit(_measure, case, Path(folder), size, False).result()  # Makes the input.
                cells.append(pool.submit(_measure, case, Path(folder), size, True).result())
        row(case.__doc__, *cells)


def disk():
    header(
        "A 3.2 GB matrix to Zarr",
        "Ours, s",
        "Plain synced write, s",
        "Computing alone, s",
        "Ours / slower",
    )
    x = np.random.default_rng(2).random((20_000, 64))
    block = np.ones(4_000_000)
    with tempfile.TemporaryDirectory() as name:
        out = Path(name) / "d.zarr"

        def plain():
            out.mkdir()
            for number in range(100):
                with open(out / str(number), "wb") as file:
                    file.write(block.data)
                    file.flush()
                    os.fsync(file.fileno())

        times = {}
        for _ in range(3):
            jobs = {
                "ours": lambda: chunkdist.pairwise(x, out=out),
                "plain": plain,
                "computing": lambda: chunkdist.pairwise(x),
            }
            for job_name, job in jobs.items():
                start = time.perf_counter()
                job()
                times[job_name] = min(times.get(job_name, np.inf), time.perf_counter() - start)
                shutil.rmtree(out, ignore_errors=True)
    row(
        *(f"{each:.2f}" for each in times.values()),
        f"{times['ours'] / max(times['plain'], times['computing']):.2f}×",
    )


def workers():
    header("Worker processes of one thread", "Job", "One, s", "Two, s", "Speed-up")
    x = uniform(60_000, 128, (5000, 128))
    jobs = {
        "canberra, 20,000 rows, reduced": lambda: (
            chunkdist.pairwise(x[:20_000], "canberra").max().compute()
        ),
        "nearest, 60,000 rows": lambda: chunkdist.nearest(x, 10).indices.compute(),
    }
    times = []
    for count in (1, 2):
        with Client(
            n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ):
            times.append(best_times(jobs, rounds=2))
    for name in jobs:
        one, two = (each[name] for each in times)
        row(name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.1f}×")


if __name__ == "__main__":
    run_groups([], [memory, disk, workers])
