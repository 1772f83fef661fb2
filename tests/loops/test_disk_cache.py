"""Compiled code on disk is never stale, and its loss costs only time."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numba.extending import is_jitted
from samples import normal
from scipy.sparse import csr_array

import chunkdist
from chunkdist.cli import main

# It prints a result, and whether its code came from the cache.
SCRIPT = """
import numpy as np, sys
from chunkdist.loops.components import are_apart
found = are_apart(np.array([0, 0, 2]), *np.array([[0, 0], [1, 2]], sys.argv[1]))
print(found, len(are_apart.stats.cache_hits))
"""


def start(folder, kind="i8", before="", **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": folder / "user", **variables}
    command = [sys.executable, "-c", before + SCRIPT, kind]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def run(*arguments, **options):
    return start(*arguments, **options).communicate()[0].strip()


@pytest.fixture
def package(tmp_path):
    """A copy, which a script in `tmp_path` imports."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(chunkdist.__file__).parent, tmp_path / "chunkdist", ignore=ignored)


def entries(package):
    return [*package.glob("loops/__pycache__/chunkdist-*/*")]


def test_a_change_to_any_file_of_loops_counts_for_all(package, tmp_path):
    assert [run(tmp_path), run(tmp_path)] == ["[False  True] 0", "[False  True] 1"]
    with open(package / "loops/jit.py", "a") as file:
        file.write("UPGRADED = True\n")
    assert run(tmp_path) == "[False  True] 0"
    assert len(entries(package)) == 1


def test_a_damaged_entry_is_compiled_again_and_replaced(package, tmp_path):
    run(tmp_path)
    (entry,) = entries(package)
    entry.write_bytes(entry.read_bytes()[:-99] + bytes(99))
    assert [run(tmp_path), run(tmp_path)] == ["[False  True] 0", "[False  True] 1"]


def test_a_full_disk_leaves_nothing_behind(package, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert run(tmp_path, before=limit, PYTHONDONTWRITEBYTECODE="1") == "[False  True] 0"
    assert not entries(package)


def test_two_types_that_are_compiled_at_once_both_stay(tmp_path):
    for hits in (0, 1):
        both = [start(tmp_path, kind, NUMBA_CACHE_DIR=tmp_path) for kind in ("i4", "i8")]
        assert [each.communicate()[0].strip() for each in both] == [f"[False  True] {hits}"] * 2


def test_where_the_package_takes_no_files_the_users_folder_does(package, tmp_path):
    (package / "loops/__pycache__").write_text("Not a folder.")
    assert [run(tmp_path), run(tmp_path)] == ["[False  True] 0", "[False  True] 1"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_warm_compiles_every_function_for_every_kind_of_input():
    assert CliRunner().invoke(main, ["warm"]).exit_code == 0
    modules = [module for name, module in sys.modules.items() if name.startswith("chunkdist.")]
    functions = {each for module in modules for each in vars(module).values() if is_jitted(each)}

    def compiled():
        return sum(sum(each.stats.cache_misses.values()) for each in functions)

    before, x = compiled(), normal(1500, 30)
    for data in (x, pd.DataFrame(np.float32(x)), x[:, :3], csr_array(x * (x > 1))):
        chunkdist.nearest(data, 4, "correlation", exclude=np.arange(1500) // 2)
        chunkdist.count_within(data, 1, "jaccard")
        chunkdist.clusters(data, 0.4, by=np.arange(1500) % 3, memory="1MB")
        chunkdist.index(data, "dot").nearest([1] * data.shape[1], 1)
    assert compiled() == before
