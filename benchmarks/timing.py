"""Time several jobs against each other, and print the result as a Markdown table."""

import time

SETTLE = 0.2  # Seconds for the last job's BLAS threads to stop spinning.


def best_times(jobs, rounds=5, seconds=3):
    """Each job's fastest run. They take turns, so that a busy spell hurts all alike."""
    best, deadline = dict.fromkeys(jobs, float("inf")), time.monotonic() + seconds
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
