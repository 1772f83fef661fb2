import clusterings
import dask.array as da
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import chunked, computed, normal, table
from scipy import sparse
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.space import matching


def assert_closest_first(found, full, is_self=False, name="distance"):
    expected, used_rows, used_columns = [], set(), set()
    used_columns = used_rows if is_self else used_columns
    for i, j in zip(*np.unravel_index(np.argsort(full, axis=None, kind="stable"), full.shape)):
        is_free = i not in used_rows and j not in used_columns
        if is_free and np.isfinite(full[i, j]) and (i < j or not is_self):
            expected.append((i, j))
            used_rows.add(i)
            used_columns.add(j)
    found = computed(found)
    assert [*zip(found["i"], found["j"])] == sorted(expected)
    assert_allclose(abs(found[name]), abs(full[found["i"], found["j"]]), atol=1e-12)


@given(st.data(), clusterings.tied_rows(), st.sampled_from([None, 1, 40]), st.booleans())
def test_ties_and_duplicates(data, rows, threshold, is_self):
    x, y = (rows, rows) if is_self else np.split(rows, [data.draw(st.integers(1, len(rows) - 1))])
    full = cdist(x, y, "cityblock")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "SHORT_LIST", 2)
        patch.setattr(matching, "FEW_ENTRIES", 16)
        other = None if is_self else y
        found = chunkdist.match(
            data.draw(chunked(x)), "cityblock", other=other, threshold=threshold
        )
    assert_closest_first(found, np.where(full <= (threshold or np.inf), full, np.nan), is_self)


def test_groups_exclusions_gaps_and_labels(tmp_path):
    a, b = (
        table(normal(n, 3, n)).assign(sex=np.arange(n) % 2, home=np.arange(n) % 5) for n in (90, 70)
    )
    a.iloc[2, 0] = np.nan
    keys = {"by": "sex", "exclude": "home", "out": tmp_path / "m.parquet"}
    with pytest.warns(UserWarning, match="left out"):
        found = a.dist.match("cosine_similarity", other=b, **keys).compute()
    allowed = np.equal.outer(a.sex.values, b.sex.values) & np.not_equal.outer(
        a.home.values, b.home.values
    )
    full = np.where(allowed, cdist(a.iloc[:, :3], b.iloc[:, :3], "cosine") - 1, np.nan)
    assert_closest_first(found, full, name="similarity")
    assert [*found] == ["i", "j", "source", "target", "similarity"]
    assert found["target"].tolist() == b.index[found["j"]].tolist()


def uphill(u, v):
    return np.maximum(v - u, 0).sum() + 0.1 * np.abs(v - u).sum()


@pytest.mark.parametrize(
    "metric",
    [
        uphill,
        numba.njit(uphill),
        chunkdist.Metric("uphill", lambda u, v: np.maximum(v - u, 0) + 0.1 * np.abs(v - u)),
    ],
    ids=["function", "compiled", "term"],
)
def test_a_metric_with_a_direction(metric):
    x, y = normal(25, 2), normal(20, 2, 1)
    assert_closest_first(chunkdist.match(x, metric, other=y), cdist(x, y, uphill))


def test_sparse_rows_and_no_pairs():
    x = np.round(normal(60, 12)) * (normal(60, 12, 1) > 0.8)
    found = chunkdist.match(sparse.csr_array(x[:40]), "cityblock", other=sparse.csr_array(x[30:]))
    assert_closest_first(found, cdist(x[:40], x[30:], "cityblock"))
    assert chunkdist.match(x, other=x + 99, threshold=1).shape == (0, 3)
    assert chunkdist.match(x[:0], other=x).shape == (0, 3)


def test_on_a_cluster(client):
    x, y = normal(60, 2), normal(50, 2, 1)
    assert_closest_first(
        chunkdist.match(da.from_array(x, 25), other=da.from_array(y, 30)), cdist(x, y)
    )


N = 4000
STEPS = np.cumsum(np.arange(2.0 * N))[:, None]


@pytest.mark.parametrize(
    ("x", "y", "partners", "entries_a_row"),
    [
        (np.ones((N, 2)), np.ones((N, 2)), np.arange(N), 1),
        (np.ones((N, 1)), np.arange(N, 1.0, -1)[:, None], np.arange(N - 2, -1, -1), 40),
        (STEPS[::2], STEPS[1::2], np.arange(N), 20),
        (np.arange(N)[:, None], np.arange(N)[:, None] + 2 * N, np.arange(N)[::-1], 12 * N**0.5),
    ],
    ids=["identical", "one heap", "a chain", "all want the same"],
)
def test_hard_cases_list_far_fewer_than_all_pairs(monkeypatch, x, y, partners, entries_a_row):
    entries, search = [], matching.search_some

    def counted(*arguments, **keywords):
        entries.append(len(found := search(*arguments, **keywords)))
        return found

    monkeypatch.setattr(matching, "search_some", counted)
    assert chunkdist.match(x, other=y)["j"].tolist() == partners.tolist()
    assert sum(entries) < entries_a_row * N and len(entries) < N / 20
