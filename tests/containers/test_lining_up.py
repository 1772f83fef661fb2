"""A result for each row of a dask DataFrame goes back to the right rows, or is refused."""

from itertools import product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from samples import normal, partitioned

from chunkdist.cli import main

FEATURES = {"columns": ["x", "y"]}
DF = pd.DataFrame(normal(600, 2), columns=["x", "y"]).assign(
    id=np.random.default_rng(0).permutation(600), day=np.arange(600) // 7, note="text"
)
VERBS = {
    "clusters": lambda df, **options: df.dist.clusters(0.1, **FEATURES, **options),
    "count": lambda df, **options: df.dist.count_within(0.3, **FEATURES, **options),
    "count in other": lambda df, **options: df.dist.count_within(
        1, other=DF[:9], exclude="day", **FEATURES, **options
    ),
    "outliers": lambda df, **options: df.dist.outliers(**FEATURES, **options)["distance"],
    "by group": lambda df, **options: df.dist.outliers(by="note", **FEATURES, **options)[
        "distance"
    ],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for number in range(6):
        DF[100 * number : 100 * (number + 1)].to_parquet(folder / f"{number}.parquet", index=False)
        DF[100 * number : 100 * (number + 1)].to_csv(folder / f"{number}.csv", index=False)
    return folder


SOURCES = {
    "parquet": lambda folder: dd.read_parquet(folder / "*.parquet"),
    "csv": lambda folder: dd.read_csv(folder / "*.csv"),
    "filtered": lambda folder: dd.read_parquet(folder / "*.parquet").query("day % 3 > 0"),
    "ragged": lambda folder: partitioned(DF, (0, 250, 0, 1, 349, 0)).reset_index(drop=True),
    "dates": lambda folder: partitioned(
        DF.set_axis(pd.to_datetime(DF["day"] + 0).values), (300, 300)
    ),
}


def assert_lined_up(df, result, expected):
    joined = df.assign(result=result).compute()
    assert len(joined) == len(expected)
    assert_allclose(joined["result"], expected.loc[joined["id"]])


# Each way to line up meets every source, and each verb the one whose partitions dask joins.
@pytest.mark.parametrize(
    ("source", "verb", "memory"),
    [
        *product(SOURCES, ["outliers"], [None]),
        *product(SOURCES, ["count in other"], ["60kB"]),
        *product(SOURCES, ["clusters"], [None]),
        *product(["parquet"], ["count", "count in other", "by group"], [None]),
        *product(["parquet"], ["outliers", "clusters"], ["60kB"]),
    ],
)
def test_assigning_filtering_and_picking_partitions(folder, source, verb, memory):
    df = SOURCES[source](folder)
    expected = VERBS[verb](df.compute(), label="id")
    result = VERBS[verb](df, memory=memory)
    assert_lined_up(df, result, expected)
    middle = expected.median() + 1e-6
    assert (
        df[result > middle]["id"].compute().tolist() == expected.index[expected > middle].tolist()
    )
    for number in (0, 1, df.npartitions - 1):
        some = df.assign(result=result).partitions[number].compute()
        assert_allclose(some["result"], expected.loc[some["id"]])
        assert_allclose(result.partitions[number].compute(), some["result"])


@pytest.mark.parametrize("verb", ["clusters", "outliers"])
def test_after_a_shuffle_that_comes_out_differently_each_time(folder, verb):
    def any_order(part):
        return part.sample(frac=1).reset_index(drop=True)

    df = SOURCES["parquet"](folder).shuffle("day").map_partitions(any_order)
    joined = df.assign(result=VERBS[verb](df)).compute()
    expected = VERBS[verb](joined, label="id")
    if verb == "clusters":  # Their numbers follow the order.
        joined["result"] = pd.factorize(joined["result"])[0]
    assert_allclose(joined["result"], expected)


def test_equal_rows_with_different_results():
    few_kinds = pd.DataFrame({"x": np.random.default_rng(0).integers(0, 3, 600)})
    df = partitioned(few_kinds, (200, 400)).reset_index(drop=True)
    far = np.arange(10.0, 610)[:, None]
    assert_allclose(df.dist.paired(other=far).compute(), far[:, 0] - few_kinds["x"])
    twice = partitioned(pd.concat([few_kinds[:300]] * 2), (300, 300))
    with pytest.raises(ValueError, match="unique index"):
        twice.dist.paired(other=far).compute()


@pytest.mark.parametrize("out", [None, "kept.parquet"])
def test_a_file_that_came_twice(tmp_path, out):
    for day, values in enumerate([[0, 5, 9], [5, 9], [0, 5, 9], [7]]):
        pd.DataFrame({"x": values, "day": day}).to_csv(tmp_path / f"{day}.csv", index=False)
    df = dd.read_csv(tmp_path / "*.csv")
    keep = df.dist.deduplicate(0, columns=["x"], out=out and tmp_path / out)["keep"]
    assert keep.compute().tolist() == [True] * 3 + [False] * 5 + [True]
    if not out:
        assert df[keep].compute()["day"].tolist() == [0, 0, 0, 3]
        assert not keep.partitions[2].compute().any()


def test_paired_and_silhouette(folder):
    df = SOURCES["parquet"](folder)
    other = dd.from_pandas(DF[["x", "y"]] * 2, npartitions=4)
    moved = df.dist.paired(other=other, **FEATURES, memory="60kB")
    assert_lined_up(df, moved, pd.Series(np.hypot(DF["x"], DF["y"]).values, DF["id"]))
    expected = DF.dist.silhouette(VERBS["clusters"](DF), **FEATURES, label="id")
    assert_lined_up(df, df.dist.silhouette(VERBS["clusters"](df), **FEATURES), expected)


@pytest.mark.parametrize("source", ["parquet", "csv"])
@pytest.mark.parametrize(
    "options", [{"label": "id"}, {"out": "c.parquet"}, {"label": "id", "out": "c.parquet"}]
)
def test_a_result_with_other_labels_refuses_to_be_aligned(
    folder, tmp_path, monkeypatch, source, options
):
    monkeypatch.chdir(tmp_path)
    df = SOURCES[source](folder)
    expected = VERBS["outliers"](df.compute(), label="id")
    for _ in range(1 + ("out" in options)):  # The second time, it is found finished.
        result = VERBS["outliers"](df, **options)
        assert type(result.compute().index) is pd.Index
        assert_allclose(
            (result + result.map(abs, meta=("distance", float))).compute(), 2 * expected
        )
        for misuse in (lambda r: df.assign(result=r), lambda r: df[r > 1]):
            with pytest.raises(ValueError, match="would not line up"):
                misuse(result)
    if "label" in options:
        joined = df.merge(result.to_frame(), left_on="id", right_index=True).compute()
        assert_allclose(joined["distance"], expected.loc[joined["id"]])


@pytest.mark.parametrize("index", [pd.to_datetime(DF["day"]).to_numpy(), DF["day"].to_numpy()])
def test_a_stored_result_whose_labels_repeat(index, tmp_path):
    df = partitioned(DF.set_axis(index), (300, 300))
    stored = VERBS["outliers"](df, out=tmp_path / "o.parquet", memory="100kB")
    assert_lined_up(df, stored, VERBS["outliers"](DF, label="id"))


def test_streamed_rows_are_scored_one_partition_at_a_time():
    reads = []

    def read(number):
        reads.append(number)
        return DF[["x", "y"]][100 * number : 100 * (number + 1)].reset_index(drop=True)

    with dask.config.set(scheduler="sync"):
        df = dd.from_map(read, range(6), meta=DF[["x", "y"]][:0])
        scores = df.dist.outliers(memory="40kB")
        reads.clear()
        assert len(scores.partitions[4].compute()) == 100
    assert reads == [4]


def test_the_command_numbers_the_rows_of_all_files(folder):
    words = ["clusters", f"{folder}/*.csv", "--columns", "x,y", "--threshold", "0.1"]
    lines = CliRunner().invoke(main, words).stdout.split()[1:]
    assert [int(line.split(",")[0]) for line in lines] == list(range(600))
