"""Stored results on an object store, on FTP, and on file systems with other habits."""

import os
import shutil
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import dask.dataframe as dd
import fsspec
import psutil
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer
from stored import DF, assert_unreadable, check_matrix, interrupt, run_matrix

from chunkdist.storage.location import Location
from chunkdist.storage.writer import Writer


def test_object_store_for_input_scratch_and_out(job, s3, disk_fills):
    bucket, options = s3
    dd.from_pandas(DF, npartitions=3).to_parquet(f"{bucket}/in", storage_options=options)
    source = dd.read_parquet(f"{bucket}/in", storage_options=options)
    job.out = f"{bucket}/{job.out.name}"
    remote = {"storage_options": options, "scratch": f"{bucket}/scratch", "memory": "8kB"}
    job.run(source * source, job.out, **remote, chunks=30)
    interrupt(job, source, disk_fills, overwrite=True, **remote)
    assert_unreadable(job, storage_options=options)
    job.check_values(job.run(source, job.out, **remote).compute())
    job.check(job.out, storage_options=options)
    left = list(Location.of(bucket, options).files())
    assert not [name for name in left if "scratch" in name or "chunkdist-work" in name]
    (manifest,) = (name for name in left if "_chunkdist." in name)
    assert b"dummy" not in (Location.of(bucket, options) / manifest).read()


@pytest.mark.parametrize("failing", [0, 5, 15])
def test_a_failed_listing_never_mixes_two_results(s3, s3_server, failing):
    bucket, options = s3
    out, listings = f"{bucket}/d.zarr", iter(range(1000))
    DF.dist.pairwise(out=out, storage_options=options, chunks=30)
    s3_server.refuses = lambda method, url: "list-type" in url and next(listings) == failing
    with suppress(PermissionError):  # s3fs gets over the loss of some listings.
        run_matrix(DF, out, storage_options=options, chunks=30, overwrite=True)
        check_matrix(out, storage_options=options)
    assert next(listings) > failing
    run_matrix(DF, out, storage_options=options, chunks=30, overwrite=True)
    check_matrix(out, storage_options=options)


def test_a_later_job_stops_an_earlier_one_whose_late_write_changes_nothing(s3, monkeypatch):
    bucket, options = s3
    out, write, started = f"{bucket}/contested.zarr", Writer.write, []

    def overtaken(writer, name, fill):
        def late(stream):
            started.append(True)
            run_matrix(DF, out, storage_options=options, overwrite=True)
            fill(stream)

        return write(writer, name, late if name.startswith("distance/c/") and not started else fill)

    monkeypatch.setattr(Writer, "write", overtaken)
    with pytest.raises(FileExistsError, match="took over"):
        DF.dist.pairwise(out=out, storage_options=options)
    check_matrix(out, storage_options=options)
    assert Location.of(bucket, options).names() == ["contested.zarr"]


def test_no_multipart_upload_is_left(s3):
    bucket, options = s3
    fs, name = fsspec.filesystem("s3", **options), bucket.removeprefix("s3://")
    fs.call_s3("create_multipart_upload", Bucket=name, Key="d.zarr.chunkdist-work/killed/block")
    fs.call_s3("create_multipart_upload", Bucket=name, Key="someone else's")
    with pytest.raises(ZeroDivisionError), Location.of(f"{bucket}/big", options).writing() as file:
        file.write(bytes(file.blocksize + 1))
        raise ZeroDivisionError
    run_matrix(DF, f"{bucket}/d.zarr", storage_options=options)
    assert [upload["Key"] for upload in fs.list_multipart_uploads(name)] == ["someone else's"]
    assert Location.of(bucket, options).names() == ["d.zarr"]


@pytest.fixture
def ftp(tmp_path):
    users = DummyAuthorizer()
    users.add_user("dummy", "secret", str(tmp_path), perm="elradfmw")
    server = FTPServer(
        ("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users}), IOLoop()
    )
    ended = threading.Event()

    def serve():
        while not ended.is_set():
            server.serve_forever(0.02, blocking=False)
        server.close_all()

    threading.Thread(target=serve, daemon=True).start()
    yield f"ftp://dummy:secret@127.0.0.1:{server.address[1]}"
    ended.set()


class ArrowFolder(ArrowFSWrapper):
    """Local files through Arrow, as HDFS is reached."""

    protocol = f"arrow{uuid.uuid4().hex}"

    def __init__(self, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)


@pytest.fixture
def arrow(tmp_path):
    fsspec.register_implementation(ArrowFolder.protocol, ArrowFolder, clobber=True)
    return f"{ArrowFolder.protocol}://{tmp_path}"


@pytest.mark.parametrize("server", ["ftp", "arrow"])
def test_other_file_systems(job, server, request):
    root = request.getfixturevalue(server)
    url, source = f"{root}/new folder/{job.out.name}", dd.from_pandas(DF, npartitions=3)
    job.run(source * source, url, chunks=20, memory="8kB")
    with pytest.raises(FileExistsError, match=rf"^{root.replace('dummy:secret@', '')}/new folder/"):
        job.run(source, url)
    for overwrite in (True, False):
        job.check_values(
            job.run(source, url, chunks=30, memory="8kB", overwrite=overwrite).compute()
        )
    assert os.listdir(job.out.parent / "new folder") == [job.out.name]
    job.check(job.out.parent / "new folder" / job.out.name)


def test_where_an_open_file_cannot_be_removed(job, monkeypatch):
    """As on Windows, and in effect on NFS."""

    def unless_open(remove):
        def strict(path, *arguments, **options):
            for each in psutil.Process().open_files():
                if "dir_fd" not in options and Path(each.path).is_relative_to(
                    os.path.abspath(path)
                ):
                    raise PermissionError(13, "The file is in use", each.path)
            remove(path, *arguments, **options)

        return strict

    for module, name in [(os, "remove"), (os, "unlink"), (shutil, "rmtree")]:
        monkeypatch.setattr(module, name, unless_open(getattr(module, name)))
    for overwrite in (False, False, True):
        job.run(DF, job.out, overwrite=overwrite)
        assert os.listdir(job.out.parent) == [job.out.name]
