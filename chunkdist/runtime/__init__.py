"""Memory budgets, tasks, the runner and progress: all that touches dask's graphs."""
