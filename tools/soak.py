"""Upload or copy again and again through random faults and kills, and check what arrives.

    python -m tools.soak [--uploads 100 | --copies 100] [--seed 0]

A fifth of the requests are spoiled. The seed fixes the data, the faults' order and the kills;
which request meets which fault depends on the threads' timing.
"""

import argparse
import hashlib
import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import shardkit
from shardkit.errors import ShardkitWarning
from tools.fault_proxy import FaultProxy
from tools.faults import (
    TRANSIENT_FAULTS,
    Do,
    Fault,
    FlipRequest,
    OpaqueETags,
    Request,
    random_faults,
)
from tools.local_s3 import SERVERS, LocalS3, local_s3
from tools.loopback import HOST

FAULTY_SHARE = 0.2
AT_ONCE = 4

_MANIFEST = "manifest.json"


@dataclass
class Outcome:
    seed: int
    requests: int = 0
    faults: int = 0
    kills: int = 0
    problems: list[str] = field(default_factory=list)


class _Trial:
    """One dataset, uploaded until a run is allowed to finish."""

    def __init__(self, s3: LocalS3, client: Any, bucket: str, seed: int, folder: Path) -> None:
        self._s3, self._client, self._folder = s3, client, folder
        self._bucket, self._prefix = bucket.removeprefix("s3://"), f"{seed}/"
        self._source_prefix = f"{seed}-source/"
        self._chance = random.Random(seed)
        self._outcome = Outcome(seed)
        self._usual_requests = 32
        # moto ignores Content-MD5, so there a flip and then a kill would go unseen.
        kinds = [f for f in TRANSIENT_FAULTS if s3.server != "moto" or type(f) is not FlipRequest]
        self._pick_fault = random_faults(FAULTY_SHARE, seed, kinds)
        self._opaque = self._chance.random() < 0.25
        self._options = self._chance.choice([[], ["--part-size", "5MiB"], ["--threads", "3"]])
        with shardkit.Writer(folder / "data", shard_size="11MB") as writer:
            for number in range(self._chance.randint(10, 28)):
                writer.write({"__key__": str(number), "bin": self._chance.randbytes(1_000_000)})
        self._files = {path.name: path.read_bytes() for path in (folder / "data").iterdir()}

    def run(self) -> Outcome:
        with FaultProxy(self._s3.endpoint_url) as proxy:
            for _ in range(self._chance.randint(0, 3)):
                self._send(proxy, kill_at=self._chance.randrange(self._usual_requests))
                if _MANIFEST in self._stored():
                    self._check_shards()
                if self._chance.random() < 0.3:
                    shutil.rmtree(self._folder / "cache/shardkit/uploads", ignore_errors=True)
            self._send(proxy, kill_at=None)
        if self._stored() != self._files:
            self._outcome.problems.append("the stored bytes differ")
        listed = self._client.list_multipart_uploads(Bucket=self._bucket).get("Uploads", [])
        if any(upload["Key"].startswith(self._prefix) for upload in listed):
            self._outcome.problems.append("an upload is left open")
        listing = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix[:-1])
        for entry in listing.get("Contents", []):
            if entry["Key"].startswith((self._prefix, self._source_prefix)):
                self._client.delete_object(Bucket=self._bucket, Key=entry["Key"])
        return self._outcome

    def _arguments(self, proxy: FaultProxy) -> list[str | Path]:
        return ["upload", self._folder / "data", f"s3://{self._bucket}/{self._prefix}"]

    def _send(self, proxy: FaultProxy, kill_at: int | None) -> None:
        command = [sys.executable, "-m", "shardkit", *self._arguments(proxy)]
        proxy.reset()
        proxy.rules.append(self._spoil)
        proxy.inject(OpaqueETags(), times=None if self._opaque else 0)
        proxy.inject(Do(self._check_shards), on="put", key=_MANIFEST, times=None)
        if kill_at is not None:
            proxy.inject(Do(lambda: process.kill()), after=kill_at)
        environment = replace(self._s3, endpoint_url=proxy.url).child_environment()
        process = subprocess.Popen(
            [*command, *self._options],
            env=environment | {"XDG_CACHE_HOME": str(self._folder / "cache")},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        said = process.communicate()[1]
        proxy.wait_until_idle()
        self._outcome.requests += len(proxy.requests)
        if process.returncode < 0 and kill_at is not None:
            self._outcome.kills += 1
        elif process.returncode:
            self._outcome.problems.append(f"exit {process.returncode}: {said}")

    def _spoil(self, request: Request) -> Fault | None:
        fault = self._pick_fault(request)
        self._outcome.faults += fault is not None
        return fault

    def _stored(self) -> dict[str, bytes]:
        listing = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix)
        keys = [entry["Key"] for entry in listing.get("Contents", [])]
        replies = {key: self._client.get_object(Bucket=self._bucket, Key=key) for key in keys}
        return {key.removeprefix(self._prefix): r["Body"].read() for key, r in replies.items()}

    def _check_shards(self) -> None:
        stored = self._stored()
        if any(stored.get(name) != data for name, data in self._files.items() if name != _MANIFEST):
            self._outcome.problems.append("a manifest came before its shards")


class _CopyTrial(_Trial):
    """The seed says where to: a disk, a bucket through this machine, or one by the server."""

    def __init__(self, s3: LocalS3, client: Any, bucket: str, seed: int, folder: Path) -> None:
        super().__init__(s3, client, bucket, seed, folder)
        self._way = ("download", "relay", "download", "server")[seed % 4]
        self._usual_requests = 8 if self._way == "download" else 32
        if self._chance.random() < 0.3:
            # Without its manifest it is plain files, which have only their ETags to be checked by.
            del self._files[_MANIFEST]
        has_digests = self._chance.random() < 0.5
        for name, data in self._files.items():
            metadata = {"sha256": hashlib.sha256(data).hexdigest()} if has_digests else {}
            key = self._source_prefix + name
            client.put_object(Bucket=self._bucket, Key=key, Body=data, Metadata=metadata)

    def _arguments(self, proxy: FaultProxy) -> list[str | Path]:
        source, copy = (f"s3://{self._bucket}/{at}" for at in (self._source_prefix, self._prefix))
        if self._way == "download":
            return ["copy", source, self._folder / "copy"]
        other = f"--dst-option=endpoint_url={proxy.url.replace(HOST, 'localhost')}"
        return ["copy", source, copy, *([other] if self._way == "relay" else [])]

    def _stored(self) -> dict[str, bytes]:
        if self._way != "download":
            return super()._stored()
        return {path.name: path.read_bytes() for path in (self._folder / "copy").glob("*")}


def soak(s3: LocalS3, bucket: str, seeds: Iterable[int], copies: bool = False) -> Iterator[Outcome]:
    client = s3.client()

    def run(seed: int) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="soak-") as folder:
            return (_CopyTrial if copies else _Trial)(s3, client, bucket, seed, Path(folder)).run()

    with warnings.catch_warnings(), ThreadPoolExecutor(AT_ONCE) as pool:
        warnings.simplefilter("ignore", ShardkitWarning)  # Of shards this small.
        yield from pool.map(run, seeds)


def main() -> int:
    parser = argparse.ArgumentParser(description="Upload or copy through random faults and kills.")
    parser.add_argument("--uploads", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--copies", type=int, help="so many copies in place of the uploads")
    parser.add_argument("--seed", type=int, default=0, help="the first one's")
    parser.add_argument("--server", choices=SERVERS, help="default: MinIO if installed, else moto")
    given = parser.parse_args()
    outcomes = []
    with local_s3(given.server) as s3:
        seeds = range(given.seed, given.seed + (given.copies or given.uploads))
        for outcome in soak(s3, s3.make_bucket("soak"), seeds, bool(given.copies)):
            print(outcome, flush=True)
            outcomes.append(outcome)
    failed = sum(bool(outcome.problems) for outcome in outcomes)
    print(
        f"{len(outcomes)} {'copies from' if given.copies else 'uploads to'} {s3.server}, "
        f"{failed} failed; "
        f"{sum(outcome.faults for outcome in outcomes):,} faults in "
        f"{sum(outcome.requests for outcome in outcomes):,} requests, "
        f"{sum(outcome.kills for outcome in outcomes):,} kills"
    )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
