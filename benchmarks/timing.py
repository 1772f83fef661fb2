"""Time several jobs against each other, and print the result as a Markdown table.

Import it before NumPy and the peers, so that each loads its best BLAS kernels.
"""

import os
import sys
import time

# These would hold the peers to older kernels.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import scipy.linalg  # noqa: F401  Loads the OpenBLAS of NumPy and of scipy, which choose well.
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info

# faiss brings an older OpenBLAS, which is three times slower on processors that it does not know.
if get_host_cpu_features().get("avx512bw"):
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
elif get_host_cpu_features().get("avx2"):
    os.environ["OPENBLAS_CORETYPE"] = "Haswell"

SETTLE = 0.2  # Seconds for the last job's BLAS threads to stop spinning.


def best_times(jobs, rounds=5, seconds=3):
    """Each job's fastest run. They take turns, so that a busy spell hurts all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    deadline = time.monotonic() + seconds
    for turn in range(rounds):
        for name, job in jobs.items():
            # A peer that is far behind the others will not catch up.
            if turn and best[name] > max(1, 3 * sorted(best.values())[1]):
                continue
            time.sleep(SETTLE)
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
        if turn and time.monotonic() > deadline:
            break
    return best


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(case, ours, **peers):
    ours()  # Compiles.
    times = best_times({"ours": ours, **peers})
    own = times.pop("ours")
    peer = min(times, key=times.get)
    speed = times[peer] / own
    row(case, f"{own * 1e3:,.1f}", peer, f"{speed:.{2 if speed < 2 else 1 if speed < 20 else 0}f}×")


def run_groups(comparisons, with_own_tables=()):
    """Those that the command line names, or else all."""
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            print(f"OpenBLAS {library['version']} runs its {library['architecture']} kernels.")
    for group in (*comparisons, *with_own_tables):
        if group.__name__ in sys.argv[1:] or not sys.argv[1:]:
            if group in comparisons:
                header(group.__doc__, "Case", "Ours, ms", "Fastest peer", "Our speed")
            group()
