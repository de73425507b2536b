import pytest

from tests.support.small_datasets import numbered_samples, write_dataset


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    """A dataset of `numbered_samples`, in several shards and blocks. Do not change it."""
    folder = tmp_path_factory.mktemp("packed") / "data"
    write_dataset(folder, numbered_samples())
    return folder
