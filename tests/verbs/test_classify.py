from collections import Counter

import clusterings
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, computed, normal, plans, table
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

import chunkdist


def assert_votes(found, full, classes, k, vote="majority"):
    found, expected = computed(found), []
    for distances in np.where(pd.isna(classes), np.nan, full):
        voters = [j for j in np.argsort(distances, kind="stable")[:k] if distances[j] >= 0]
        votes = Counter()
        for j in voters:
            least = distances[voters[0]]
            votes[classes[j]] += (
                1 if vote == "majority" or distances[j] == least else least / distances[j]
            )
        winner, most = votes.most_common(1)[0] if voters else (None, np.nan)
        expected.append((winner, most / (votes.total() or 1)))
    own = np.asarray(found["class"], object)
    assert np.where(pd.isna(own), None, own).tolist() == [winner for winner, _ in expected]
    assert_allclose(np.asarray(found["share"]), [share for _, share in expected])


@given(st.data(), clusterings.tied_rows(40), st.sampled_from(["majority", "distance"]), plans)
def test_among_themselves_with_ties_and_missing_classes(data, x, vote, plan):
    names = data.draw(st.sampled_from([["b", "a", "c"], ["b", None, "a"], [7, 3, None, 2**60]]))
    classes, k = np.resize(np.array(names, object), len(x)), data.draw(st.integers(1, 4))
    threshold = data.draw(st.sampled_from([None, 1]))
    plan = plan | {"memory": "300kB"} if "memory" in plan else plan
    found = chunkdist.classify(
        data.draw(chunked(x)), classes, k, vote=vote, threshold=threshold, **plan
    )
    full = cdist(x, x) + np.diag([np.nan] * len(x))
    assert_votes(found, np.where(full <= (threshold or np.inf), full, np.nan), classes, k, vote)


def test_equals_scikit_learn_also_in_cells_of_space():
    x, y, classes = normal(900, 2), normal(900, 2, 1), np.arange(900) % 5
    model = KNeighborsClassifier(6, weights="distance").fit(y, classes)
    found = chunkdist.classify(x, classes, 6, other=y, vote="distance", memory="200kB")
    assert_array_equal(found["class"], model.predict(x))
    assert_allclose(found["share"], model.predict_proba(x).max(axis=1))


@pytest.mark.parametrize("is_stored", [False, True])
def test_groups_exclusions_and_a_dask_frames_own_column(tmp_path, is_stored):
    x, n = normal(80, 2), np.arange(80)
    kinds = pd.Categorical(np.where(n % 7 == 0, None, np.where(x[:, 0] > 0, "up", "down")))
    lazy = dd.from_pandas(table(x).assign(kind=kinds, shop=n % 2, day=n // 4), npartitions=3)
    out = tmp_path / "c.parquet" if is_stored else None
    found = lazy.dist.classify("kind", 3, by="shop", exclude="day", out=out)
    allowed = np.equal.outer(n % 2, n % 2) & np.not_equal.outer(n // 4, n // 4)
    assert_votes(found, np.where(allowed, cdist(x, x), np.nan), np.asarray(kinds, object), 3)


@pytest.mark.parametrize(
    "classes",
    [
        [True, False],
        [1.5, 2.0],
        pd.to_datetime(["2024-01-01", "2025-01-01"], utc=True),
        pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
    ],
)
def test_classes_come_back_as_they_were_given(classes):
    known = pd.DataFrame({"x": [0, 9], "kind": classes})
    new = pd.DataFrame({"x": [8, 1, 50], "kind": None})
    found = new.dist.classify("kind", 1, other=known, threshold=5)["class"]
    assert found[:2].tolist() == known["kind"][::-1].tolist() and pd.isna(found[2])
    assert found.dtype == known["kind"].dtype or found.dtype == "boolean"


def test_several_columns_make_one_class():
    known = pd.DataFrame({"x": [0, 9], "genus": ["a", "b"], "species": [1, 2]})
    found = chunkdist.classify(known[::-1], ["genus", "species"], 1, other=known)
    assert found["class"].tolist() == [("b", 2), ("a", 1)]


@pytest.mark.parametrize(
    ("classes", "options", "words"),
    [
        ([None] * 3, {}, "No row of data has a class"),
        (["a", None, "b"], {"k": 2}, "more than the 1 rows that can vote"),
        (["a", "b"], {}, "length 2"),
        ([1, 2, 3], {"vote": "distance", "metric": "pearson"}, "needs a distance"),
    ],
)
def test_refusals(classes, options, words):
    with pytest.raises(ValueError, match=words):
        chunkdist.classify(np.eye(3), classes, **{"k": 1} | options)
