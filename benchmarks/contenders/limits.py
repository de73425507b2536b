"""What the machine can do with no library in the way."""

import hashlib
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import numpy as np

from benchmarks.frame import time_epochs, timed
from benchmarks.samples import Samples, batched, receipt


def memory_copy(samples):
    """Time epochs that copy shuffled batches out of memory, and hash them."""
    samples = Samples(*samples)
    views = [memoryview(payload) for payload, _ in samples.load()]

    def epoch():
        order = np.random.permutation(len(views)).tolist()
        samples.check(map(receipt, batched((bytes(views[at]) for at in order), 64)))

    return time_epochs(samples.count, epoch)


def plain_get(count, urls):
    """Return samples a second that arrive when whole shards are fetched side by side."""
    opener, began = build_opener(ProxyHandler({})), time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda url: _drain(opener.open(url)), urls))
    return count / (time.perf_counter() - began)


def plain_write(samples):
    """Time samples reaching the disk as one file."""
    payloads = [payload for payload, _ in Samples(*samples).load()]

    def write():
        with tempfile.TemporaryFile(buffering=2**20) as file:
            file.writelines(payloads)
            file.flush()
            os.fsync(file.fileno())

    return timed(len(payloads), write)


def sha256():
    """Return the MB a second that all cores hash."""
    data, cores, rounds = os.urandom(2**24), len(os.sched_getaffinity(0)), 32
    began = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(hashlib.sha256, [data] * cores * rounds))
    return len(data) * cores * rounds / 1e6 / (time.perf_counter() - began)


def _drain(stream):
    buffer = bytearray(2**20)
    with stream:
        while stream.readinto(buffer):
            pass
