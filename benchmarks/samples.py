"""Data to search: real where it is at hand, and otherwise generated to look like it."""

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from scipy import sparse
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d


def word_vectors():
    """The 30,522 token embeddings of sentence-transformers' all-MiniLM-L6-v2, as unit rows."""
    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    with safe_open(path, "np") as model:
        x = model.get_tensor("embeddings.word_embeddings.weight")
    return np.random.default_rng(0).permutation(x / np.linalg.norm(x, axis=1, keepdims=True))


def patches(rows, side):
    """Squares from scikit-learn's photograph china.jpg (by danielbuechele, CC BY 2.0)."""
    image = load_sample_image("china.jpg")
    squares = extract_patches_2d(image, (side, side), max_patches=rows, random_state=0)
    return squares.reshape(rows, -1).astype("float32")


def documents(rows, features=384, seed=0):
    """Unit vectors around 200 subjects, most varied in few directions; 5% are near copies."""
    random = np.random.default_rng(seed)
    subjects = np.random.default_rng(7).standard_normal((200, features), "float32")
    x = subjects[random.integers(200, size=rows)] + random.standard_normal(
        (rows, features), "float32"
    )
    x *= np.arange(1, features + 1, dtype="float32") ** -0.5
    copies = random.choice(rows, rows // 20, replace=False)
    x[copies] = x[random.integers(rows, size=len(copies))] + 0.1 * x[copies]
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def settlements(rows, seed=0):
    """Latitudes and longitudes, in 300 towns whose sizes fall off as real ones do."""
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(7).uniform(-1, 1, (300, 2))
    shares = 1 / np.arange(5, 305)
    town = random.choice(300, rows, p=shares / shares.sum())
    return centres[town] * [65, 175] + random.normal(0, 0.15, (rows, 2))


def on_the_sphere(places):
    latitude, longitude = np.radians(places).T
    ring = np.cos(latitude)
    return np.c_[ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]


def short_texts(rows, seed=0):
    """TF-IDF rows of four words, each of five tokens; a few words and tokens are very common."""
    random = np.random.default_rng(seed)
    tokens = (15_000 * np.random.default_rng(7).random((30_000, 5)) ** 3).astype(int)
    columns = tokens[(30_000 * random.random((rows, 4)) ** 4).astype(int)].ravel()
    counts = sparse.csr_array(
        (
            np.ones(len(columns)),
            (np.arange(len(columns), dtype="int32") // 20, columns.astype("int32")),
        )
    )
    x = sparse.csr_array(counts * np.log(rows / (1 + (counts > 0).sum(axis=0))))
    return sparse.csr_matrix(x / np.sqrt((x * x).sum(axis=1))[:, None])
