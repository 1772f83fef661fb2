"""Stores and names as other systems have them."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_allclose
from samples import normal, table
from scipy import sparse
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.cli import main

X = normal(12, 3)


@pytest.mark.parametrize(
    "name", ["Unnamed: 0", "__id", "Distance", "aux", "a?*", "end.", "ZARR.JSON"]
)
def test_names_in_zarr_suit_every_system(name, tmp_path):
    array = xr.DataArray(
        X, {name: range(12), "a": (name, range(12)), "A": (name, range(12))}, [name, "f"]
    )
    stored = array.dist.pairwise(out=tmp_path / "d.zarr")
    assert len(stored.coords) == 6
    names = [path.name for path in (tmp_path / "d.zarr").iterdir()]
    assert len({each.lower() for each in names}) == len(names)
    assert not any(re.search(r'[:*?"<>|]|^__|[. ]$|^aux$', each) for each in names)
    assert_allclose(xr.open_zarr(tmp_path / "d.zarr")["distance"], cdist(X, X))


@pytest.mark.parametrize("inner", ["memory:/", "file://"])
def test_overwriting_behind_a_cache(inner, tmp_path):
    url = f"simplecache::{inner}{tmp_path}/d.zarr"
    chunkdist.pairwise(X, out=url).compute()
    assert_allclose(chunkdist.pairwise(2 * X, out=url, overwrite=True), 2 * cdist(X, X))


class CopiesLater(MemoryFileSystem):
    """As Azure does: the target is empty until the copy ends, and stays so if its source goes."""

    protocol = "later"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("later://"))

    def cp_file(self, source, target):
        self.pipe_file(target, b"")
        threading.Timer(0.03, lambda: self.pipe_file(target, self.cat_file(source))).start()


def test_a_store_that_copies_after_it_has_answered(tmp_path):
    fsspec.register_implementation("later", CopiesLater, clobber=True)
    assert_allclose(chunkdist.pairwise(X, out=f"later://{tmp_path.name}/d.zarr"), cdist(X, X))


class WithoutRanges(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class WithoutALength(WithoutRanges):
    def send_header(self, name, value):
        if name != "Content-Length":
            super().send_header(name, value)


@pytest.mark.parametrize("handler", [WithoutRanges, WithoutALength])
@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.npy", "t.npz", "t.nc"])
def test_files_from_a_plain_web_server(handler, name, tmp_path):
    path, x = tmp_path / name, normal(3000, 3)
    writers = {
        ".parquet": table(x).to_parquet,
        ".csv": partial(table(x).to_csv, index=False),
        ".npy": lambda path: np.save(path, x),
        ".npz": lambda path: sparse.save_npz(path, sparse.csr_array(x)),
        ".nc": partial(xr.DataArray(x, name="x").to_netcdf, engine="h5netcdf"),
    }
    writers[path.suffix](path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        served, local = (CliRunner().invoke(main, ["outliers", str(each)]) for each in (url, path))
        server.shutdown()
    assert served.exit_code == 0, served.stderr
    assert served.stdout == local.stdout
