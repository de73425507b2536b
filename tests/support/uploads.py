"""Things to upload, and looking at what arrived without shardkit's help."""

import random
import subprocess
import warnings
from contextlib import contextmanager

import shardkit
from shardkit.units import MiB
from tests.support.command import SHARDKIT

PART = 5 * MiB


def write_dataset(folder, samples=60, *, seed=0, sample_bytes=2000, **options):
    """By default three shards of a few blocks each."""
    chance = random.Random(seed)
    options = {"shard_size": "48kB", "block_size": "12kB", **options}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of shards this small.
        with shardkit.Writer(folder, **options) as writer:
            for number in range(samples):
                data = chance.randbytes(sample_bytes)
                writer.write({"__key__": f"s{seed}/{number:03d}", "bin": data})
    return folder


def write_file(path, size, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(random.Random(seed).randbytes(size))
    return path


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def flip(path, position):
    path.write_bytes(flipped(path.read_bytes(), position))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class Bucket:
    def __init__(self, client, url):
        self.client, self.url, self.name = client, url, url.removeprefix("s3://")

    def names(self):
        listing = self.client.list_objects_v2(Bucket=self.name)
        return [entry["Key"] for entry in listing.get("Contents", [])]

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def files(self, prefix=""):
        keys = (key for key in self.names() if key.startswith(prefix))
        return {key.removeprefix(prefix): self.get(key) for key in keys}

    def metadata(self, key):
        found = self.client.head_object(Bucket=self.name, Key=key)["Metadata"]
        return {name.lower(): value for name, value in found.items()}

    def put(self, key, data, **metadata):
        self.client.put_object(Bucket=self.name, Key=key, Body=data, Metadata=metadata)

    def rot(self, key, position):
        """Flip a bit as a failing disk would: the size and the metadata stay."""
        self.put(key, flipped(self.get(key), position), **self.metadata(key))

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def open_uploads(self):
        def listed(prefix):
            listing = self.client.list_multipart_uploads(Bucket=self.name, Prefix=prefix)
            return {(entry["Key"], entry["UploadId"]) for entry in listing.get("Uploads", [])}

        # With no prefix, MinIO lists other buckets' uploads too.
        return set().union(*(listed(key) for key, _ in listed("")))

    def begin_upload(self, key, *parts):
        """Leave an upload open, as another program would."""
        where = {"Bucket": self.name, "Key": key}
        upload_id = self.client.create_multipart_upload(**where)["UploadId"]
        for number, data in enumerate(parts, 1):
            self.client.upload_part(**where, UploadId=upload_id, PartNumber=number, Body=data)
        return key, upload_id

    def abort_uploads(self):
        for key, upload_id in self.open_uploads():
            self.client.abort_multipart_upload(Bucket=self.name, Key=key, UploadId=upload_id)


@contextmanager
def uploading(*arguments, command="upload"):
    """Yield a running `shardkit upload`, and kill it when the block ends."""
    command = [*SHARDKIT, command, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()
