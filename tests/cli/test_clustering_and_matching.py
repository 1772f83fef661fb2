"""The commands that cluster, classify and match, against scipy, scikit-learn and brute force."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN
from sklearn.neighbors import KNeighborsClassifier

from chunkdist.cli import main

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.normal(size=(30, 3)) + 4 * RANDOM.integers(3, size=(30, 1))
DISTANCES = cdist(VALUES, VALUES)
NAMES = np.array([f"{n:03}" for n in range(30)])
FRAME = pd.DataFrame(VALUES, pd.Index(NAMES, name="id"), list("xyz"))
KINDS = RANDOM.choice(["ash", "elm"], 30)
SITES = np.arange(30) % 2
NEW, KNOWN = slice(12), slice(12, None)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv")
    FRAME.to_parquet("t.parquet")
    FRAME.assign(site=SITES).to_csv("sites.csv")
    FRAME[NEW].to_csv("new.csv")
    FRAME.assign(kind=KINDS)[KNOWN].to_csv("known.csv")
    np.save("t.npy", VALUES)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def table(line):
    text = dict.fromkeys(["id", "source", "target"], str)
    return pd.read_csv(io.StringIO(run(line).stdout), dtype=text)


def closest_first(distances, threshold):
    """Greedy one-to-one pairs, in order of their rows."""
    left, pairs = distances.copy(), []
    while left.min() <= threshold:
        i, j = np.unravel_index(left.argmin(), left.shape)
        pairs.append((i, j))
        left[i] = left[:, j] = np.inf
    return np.transpose(sorted(pairs))


@pytest.mark.parametrize("method", ["single", "ward", "average", "complete"])
def test_linkage(method):
    got = table(f"linkage t.csv --label id --method {method}")
    assert list(got) == ["left", "right", "distance", "size"]
    assert_allclose(got, linkage(VALUES, method))


@pytest.mark.parametrize("source", ["t.csv --label id", "t.npy"])
def test_hdbscan(source):
    got = table(f"hdbscan {source} --min-cluster-size 4 --min-samples 2 --chunks 16")
    expected = HDBSCAN(min_cluster_size=4, min_samples=2, copy=True).fit(VALUES)
    numbers, found = pd.factorize(np.where(expected.labels_ < 0, np.nan, expected.labels_))
    assert len(found) > 1
    assert list(got["cluster"]) == list(numbers)
    assert_allclose(got["probability"], expected.probabilities_)


def test_kmedoids_ends_where_no_swap_helps():
    got = table("kmedoids t.parquet -k 4 --seed 1")
    medoids = np.flatnonzero(got["medoid"])
    assert list(got["id"]) == list(NAMES)
    assert len(medoids) == 4
    assert list(got["cluster"]) == list(pd.factorize(DISTANCES[medoids].argmin(axis=0))[0])
    assert_allclose(got["distance"], DISTANCES[medoids].min(axis=0))
    for leaving in range(4):
        rest = DISTANCES[np.delete(medoids, leaving)].min(axis=0)
        assert np.minimum(DISTANCES, rest).sum(axis=1).min() >= got["distance"].sum() - 1e-9


def test_deduplicate_in_groups_prints_and_stores_the_same():
    originals = []
    for i in range(30):
        kept = [j for j in set(originals) if SITES[j] == SITES[i] and DISTANCES[i, j] <= 2]
        originals.append(min(kept, key=DISTANCES[i].__getitem__, default=i))
    line = "deduplicate sites.csv --label id --by site --threshold 2"
    run(f"{line} --out kept.parquet")
    for got in (table(line), pd.read_parquet("kept.parquet").reset_index()):
        assert list(got["id"]) == list(NAMES)
        assert list(got["original"]) == originals
        assert list(got["keep"]) == list(originals == np.arange(30))


def test_diverse():
    picks, gaps = [0], [np.nan]
    for _ in range(5):
        closest = DISTANCES[picks].min(axis=0)
        picks.append(closest.argmax())
        gaps.append(closest.max())
    got = table("diverse t.csv --label id -k 6")
    assert list(got) == ["id", "i", "distance"]
    assert list(got["i"]) == picks
    assert list(got["id"]) == list(NAMES[picks])
    assert_allclose(got["distance"], gaps)


@pytest.mark.parametrize(("vote", "weights"), [("majority", "uniform"), ("distance", "distance")])
def test_classify(vote, weights):
    got = table(f"classify new.csv --other known.csv --label id --classes kind -k 3 --vote {vote}")
    expected = KNeighborsClassifier(3, weights=weights).fit(VALUES[KNOWN], KINDS[KNOWN])
    assert list(got["id"]) == list(NAMES[NEW])
    assert list(got["class"]) == list(expected.predict(VALUES[NEW]))
    assert_allclose(got["share"], expected.predict_proba(VALUES[NEW]).max(axis=1))


def test_classify_fills_in_blanks_and_no_row_votes_for_itself():
    blank = np.arange(30) % 3 == 0
    FRAME.assign(kind=np.where(blank, "", KINDS)).to_csv("some.csv")
    voters = np.where(blank | np.eye(30, dtype=bool), np.inf, DISTANCES)
    got = table("classify some.csv --label id --classes kind -k 1")
    assert list(got["class"]) == list(KINDS[voters.argmin(axis=1)])


def test_match_with_an_included_column():
    got = table("match new.csv --other known.csv --label id --threshold 1.5 --include kind")
    i, j = closest_first(DISTANCES[NEW, KNOWN], 1.5)
    assert 0 < len(i) < 12
    assert (list(got["i"]), list(got["j"])) == (list(i), list(j))
    assert list(got["source"]) == list(NAMES[NEW][i])
    assert list(got["target"]) == list(NAMES[KNOWN][j])
    assert list(got["kind"]) == list(KINDS[KNOWN][j])
    assert_allclose(got["distance"], DISTANCES[NEW, KNOWN][i, j])


@pytest.mark.parametrize("search", ["nearest -k 2", "within --threshold 1.5"])
def test_an_included_column_is_no_feature(search):
    got = table(f"{search} sites.csv --label id --include site")
    assert set(got["site"]) == {0, 1}
    assert list(got["site"]) == list(SITES[got["j"]])
    assert_allclose(got["distance"], DISTANCES[got["i"], got["j"]])


@pytest.mark.parametrize(("name", "dtype"), [("b.npy", "uint8"), ("b.parquet", "int64")])
def test_packed(name, dtype):
    octets = np.random.default_rng(1).integers(256, size=(9, 16), dtype="uint8")
    np.save("b.npy", octets.view(dtype))
    pd.DataFrame(octets.view(dtype)).add_prefix("word").to_parquet("b.parquet")
    bits = np.unpackbits(octets, axis=1)
    got = table(f"pairwise {name} --metric hamming --packed")
    assert_allclose(got.iloc[:, 1:], cdist(bits, bits, "hamming"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("linkage t.npy --method ward --metric cosine", "euclidean"),
        ("hdbscan t.npy --min-cluster-size 3 --metric pearson", "needs a distance"),
        ("kmedoids t.npy -k 31", "30 rows"),
        ("classify t.parquet --classes kind -k 1", "'kind'"),
        ("match t.parquet --include kind", "'kind'"),
        ("pairwise t.npy --metric hamming --packed", "integers"),
    ],
)
def test_refusals(line, reason):
    result = run(line, status=2)
    assert reason in result.stderr
    assert not result.stdout


def test_classes_from_a_level_of_the_index():
    rows = pd.DataFrame({"x": [0.0, 1, 5], "id": [*"pqr"], "kind": [*"abb"]})
    rows.set_index(["id", "kind"]).to_parquet("levels.parquet")
    assert list(table("classify levels.parquet --classes kind -k 1")["class"]) == [*"bab"]
