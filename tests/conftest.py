import os
import uuid

import dask
import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

dask.config.set(num_workers=2)  # Block plans, and so what tests cover, depend on it.

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def s3():
    """A bucket's URL and storage options, on an S3 server on loopback."""
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    bucket = f"test-{uuid.uuid4().hex}"
    fsspec.filesystem("s3", **options).mkdir(bucket)
    yield f"s3://{bucket}", options
    server.stop()
