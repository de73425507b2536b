"""Fixtures for all tests. Each area's own fixtures live in a plugin under `tests/support`."""

import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "tests.support.cluster",
    "tests.support.publishing",
    "tests.support.orders",
    "tests.support.s3",
    "tests.support.sftp",
    "tests.support.stores",
    "tests.support.warm",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Some images set this, and each of the hundreds of processes would then compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The tests share the cores already, and these libraries' idle threads spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# A shell's background jobs ignore Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Spare each full garbage collection, in forks too, the million objects of the imports."""
    gc.freeze()


@pytest.fixture(scope="session")
def public_samples():
    """The folder of real files from other projects that SHARDKIT_SAMPLES names."""
    folder = os.environ.get("SHARDKIT_SAMPLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SHARDKIT_SAMPLES does not name a folder of sample files")
    return Path(folder)
