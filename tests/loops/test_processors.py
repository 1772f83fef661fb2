"""The compiled loops as other processors get them, each in a process of its own."""

import pickle
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal
from scipy.spatial.distance import cdist

SSE = "sse sse2 64bit"
AVX2 = f"{SSE} sse3 ssse3 sse4.1 sse4.2 crc32 avx avx2 fma"
AVX512 = f"{AVX2} f16c avx512f avx512bw avx512dq avx512vl"
# Numba's name, the features, bytes in a vector, and the instruction that multiplies bytes.
PROCESSORS = {
    "sse": ("x86-64", SSE, 16, None),
    "avx2": ("x86-64", AVX2, 32, "x86.avx2.pmadd.ub.sw"),
    "avx512 without vnni": ("x86-64", AVX512, 64, "x86.avx512.pmaddubs.w.512"),
}
SCRIPT = """
import os, pickle, re, sys
from unittest.mock import patch
import chunkdist
from chunkdist.loops.vector import Code, processor
from chunkdist.engine.screens import costs, products

# Only for our own loops: Numba would take half a minute to compile everything else anew.
with patch.dict(os.environ, NUMBA_CPU_NAME=sys.argv[1], NUMBA_CPU_FEATURES=sys.argv[2]):
    processor.cache_clear()
    processor()

costs.Job.bytes_pay = costs.Job.mirroring_pays = True
costs.Job.flat = lambda job: float("inf")
texts, levels, compile, sweep = [], [], Code.compile, products._sweep
Code.compile = lambda code: texts.append(" ".join(code.lines)) or compile(code)
products._sweep = lambda level, *rest: levels.append(level.dtype.name) or sweep(level, *rest)
found = {"vector bytes": processor().vector_bytes}
for key, (verb, arguments) in pickle.load(sys.stdin.buffer).items():
    found[key] = getattr(chunkdist, verb)(*arguments)
    found[key, "levels"] = set(levels)
    levels.clear()
found["float lanes"] = max(map(int, re.findall(r"<(\\d+) x float>", " ".join(texts))))
found["instructions"] = set(re.findall(r"@llvm\\.(x86[\\w.]+)", " ".join(texts)))
pickle.dump(found, sys.stdout.buffer)
"""

ROWS = np.arange(701)  # No count here is a multiple of a vector's lanes.
SEARCHED = {
    "ordinary": normal(701, 37),
    # Every code is near its largest, where a sum of two products could saturate.
    "signs": np.sign(normal(701, 37)) * (1 + 0.01 * normal(701, 37, 1)),
    # Sixteen large codes in a row would overflow a sum of 16 bits.
    "one stretch": np.c_[1 + 0.01 * normal(701, 32), 0.01 * normal(701, 5)]
    * (ROWS % 3 - 1.1)[:, None],
    "far groups": normal(701, 37) * 1e-6 + normal(2, 37, 1)[ROWS % 2],
}
MATRICES = [
    (name, dtype)
    for name in ("euclidean", "cityblock", "chebyshev", "canberra", "cosine")
    for dtype in ("float32", "float64")
]
X = normal(53, 151)


def threshold_for(x):
    return np.quantile(cdist(x, x), 0.01) * (1 + 1e-7)


@pytest.fixture(scope="module", params=PROCESSORS)
def found(request):
    """What a process that compiles for this processor gives for every call below."""
    name, features, width, instruction = PROCESSORS[request.param]
    host = llvm.get_host_cpu_features()
    if lacking := [each for each in features.split() if not host.get(each)]:
        pytest.skip(f"This processor lacks {', '.join(lacking)}.")
    calls = {key: ("pairwise", (X.astype(key[1]), key[0])) for key in MATRICES}
    for case, x in SEARCHED.items():
        calls["nearest", case] = "nearest", (x, 5)
        calls["within", case] = "within", (x, threshold_for(x))
    command = [
        sys.executable,
        "-c",
        SCRIPT,
        name,
        ",".join(f"+{each}" for each in features.split()),
    ]
    process = subprocess.run(command, input=pickle.dumps(calls), capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    return pickle.loads(process.stdout) | {"intended": (width, instruction)}


def test_the_intended_width_and_instruction_are_chosen(found):
    width, instruction = found["intended"]
    assert found["vector bytes"] == 4 * found["float lanes"] == width
    byte_products = {each for each in found["instructions"] if "ub" in each or "dpbusd" in each}
    assert byte_products == {instruction} - {None}


def test_searches_go_through_every_level_of_the_screen(found):
    first, second = ("int8", "int16") if found["intended"][1] else ("float32", "float32")
    for verb in ("nearest", "within"):
        assert found[(verb, "ordinary"), "levels"] == found[(verb, "signs"), "levels"] == {first}
        assert found[(verb, "far groups"), "levels"] >= {first, second}
    assert "float64" in found[("nearest", "far groups"), "levels"]


def test_pairwise(found):
    for name, dtype in MATRICES:
        x = X.astype(dtype).astype(float)
        rtol, atol = (1e-4, 1e-6) if dtype == "float32" else (1e-10, 1e-13)
        assert_allclose(found[name, dtype], cdist(x, x, name), rtol, atol, err_msg=name)


def test_nearest(found):
    for case, x in SEARCHED.items():
        matrix = cdist(x, x) + np.diag(np.full(len(x), np.inf))
        distances, indices = found["nearest", case]
        assert_array_equal(indices, np.argsort(matrix)[:, :5], err_msg=case)
        assert_allclose(distances, np.sort(matrix)[:, :5], rtol=1e-10, err_msg=case)


def test_within(found):
    for case, x in SEARCHED.items():
        matrix, edges = cdist(x, x), found["within", case].sort_values(["i", "j"])
        expected = np.argwhere(np.triu(matrix <= threshold_for(x), 1))
        assert_array_equal(edges[["i", "j"]], expected, err_msg=case)
        assert_allclose(edges["distance"], matrix[*expected.T], rtol=1e-10, err_msg=case)
