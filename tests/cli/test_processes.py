"""The command as a real process: pipes, signals and clusters."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from distributed import Client
from files import stage_in_pieces
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from chunkdist.cli import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and pipes")

VALUES = np.random.default_rng(0).normal(size=(300, 3))
CHUNKDIST = "from chunkdist.cli import main; main()"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    pd.DataFrame(VALUES, columns=list("xyz")).to_csv("t.csv", index=False)


@contextmanager
def started(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *words], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def chunkdist(line, setup=""):
    return started("-c", f"{setup}\n{CHUNKDIST}", *line.split())


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def test_help_imports_nothing_heavy():
    setup = "import sys; sys.modules.update(numpy=None, dask=None, pandas=None, pyarrow=None)"
    with chunkdist("nearest --help", setup) as process:
        assert "Example" in process.communicate()[0]


def test_a_closed_pipe_is_no_error():
    with chunkdist("pairwise t.csv") as process:
        assert process.stdout.readline().startswith("row,0,1")
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_job_cleans_up_and_resumes(tmp_path, number):
    # From the third block on, tasks hang, like the long ones of a real job.
    setup = """if True:
        import itertools, pathlib, time
        from chunkdist.cli import console
        from chunkdist.storage import zarr
        from chunkdist.containers.spooling import Spooler
        console.GRACE_SECONDS, Spooler.bytes_to_hold = 4, 0
        write, count = zarr.write_chunk, itertools.count()
        def hanging(*arguments):
            if next(count) >= 2:
                pathlib.Path("stuck").touch()
                time.sleep(3600)
            return write(*arguments)
        zarr.write_chunk = hanging
    """
    line = "pairwise t.csv --chunks 100 --out d.zarr"
    with chunkdist(line, setup) as process:
        wait_for((tmp_path / "stuck").exists, process)
        process.send_signal(number)
        messages = process.communicate(timeout=60)[1]
        assert messages.endswith("Stopped. Run the same command to resume.\n")
        assert "Traceback" not in messages
        assert process.returncode == 128 + number
    assert not [*tmp_path.glob(".chunkdist-input*"), *(tmp_path / "temp").iterdir()]
    with pytest.raises((OSError, ValueError)):
        xr.open_zarr("d.zarr", consolidated=True)
    main(line.split(), standalone_mode=False)
    assert_allclose(xr.open_zarr("d.zarr")["distance"], cdist(VALUES, VALUES))


def test_a_local_cluster_listens_on_loopback_only(tmp_path):
    addresses = set()
    with chunkdist("nearest t.csv -k 1 --workers 2 --out n.parquet") as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in [parent, *parent.children(recursive=True)]:
                    addresses |= {c.laddr.ip for c in each.net_connections() if not c.raddr}
            time.sleep(0.2)
        assert process.returncode == 0, process.stderr.read()
    assert addresses == {"127.0.0.1"}
    assert not list((tmp_path / "temp").iterdir())
    assert list(pd.read_parquet("n.parquet")["j"]) == list(cdist(VALUES, VALUES).argsort()[:, 1])


def test_a_running_cluster(tmp_path, monkeypatch):
    stage_in_pieces(monkeypatch, 300)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path / "temp"}
    common = (
        "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file s.json"
    )
    with (
        started(*f"-m dask scheduler --port 0 {common}".split(), **quiet) as scheduler,
        started(*f"-m dask worker --no-nanny --nthreads 2 {common}".split(), **quiet) as worker,
    ):
        contact = tmp_path / "temp" / "s.json"
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"), scheduler)
        address = json.loads(contact.read_text())["address"]
        main(f"pairwise t.csv --scheduler {address} --out d.zarr".split(), standalone_mode=False)
        with Client(address) as client:
            assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1]
        assert worker.poll() is None
    assert_allclose(xr.open_zarr("d.zarr")["distance"], cdist(VALUES, VALUES))
