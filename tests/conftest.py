import errno
import gc
import os
import threading
import uuid
from types import SimpleNamespace
from urllib.parse import unquote

import dask
import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

gc.set_threshold(50_000)  # Compiling and dask make many objects, and collecting took a tenth.
dask.config.set(num_workers=2)  # Block plans, and so what tests cover, depend on it.

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def s3_server():
    """moto on loopback. A request for which `refuses(method, url)` is true is refused."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, hooks = DomainDispatcherApplication(create_backend_app), SimpleNamespace(refuses=None)

    def application(request, respond):
        url = unquote(f"{request['PATH_INFO']}?{request['QUERY_STRING']}")
        if not (hooks.refuses and hooks.refuses(request["REQUEST_METHOD"], url)):
            return moto(request, respond)
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [b"<Error><Code>AccessDenied</Code><Message>Not now</Message></Error>"]

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hooks.endpoint = f"http://127.0.0.1:{server.server_port}"
    yield hooks
    server.shutdown()


@pytest.fixture
def s3(s3_server):
    """A new bucket's URL and storage options."""
    import fsspec

    options = {"endpoint_url": s3_server.endpoint, "key": "dummy", "secret": "dummy"}
    bucket = f"test-{uuid.uuid4().hex}"
    fsspec.filesystem("s3", **options).mkdir(bucket)
    yield f"s3://{bucket}", options
    s3_server.refuses = None


@pytest.fixture(params=["zarr", "parquet"])
def job(request, tmp_path):
    import stored

    out = tmp_path / f"result.{request.param}"
    if request.param == "zarr":
        return SimpleNamespace(
            run=stored.run_matrix,
            check=stored.check_matrix,
            check_values=stored.check_matrix_values,
            out=out,
        )
    return SimpleNamespace(
        run=stored.run_edges,
        check=stored.check_edges,
        check_values=stored.check_edge_values,
        out=out,
    )


@pytest.fixture
def disk_fills(monkeypatch):
    """Call it with a number of blocks to let through, and again with None to free the disk."""
    from chunkdist.storage.writer import Writer

    write, room = Writer.write, [None]

    def failing(writer, name, fill):
        is_block = name.startswith(("distance/c/", "part-"))
        if is_block and room[0] is not None and next(room[0], None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(writer, name, fill)

    monkeypatch.setattr(Writer, "write", failing)
    with dask.config.set(num_workers=1):  # So that the blocks that got through are also kept.
        yield lambda count: room.__setitem__(0, None if count is None else iter(range(count)))


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster
    from samples import LOOPBACK

    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as client:
        yield client
