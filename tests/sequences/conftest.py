import pytest

from tests.support.documents import Corpus, log_normal_lengths, write_documents


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Ten million tokens: a shard of two cells, and a small one."""
    folder, lengths = tmp_path_factory.mktemp("corpus"), log_normal_lengths(15_000)
    write_documents(folder, lengths[:12_000], level=1)
    dataset = write_documents(folder, lengths[12_000:], first=12_000, level=1, append=True)
    return Corpus(folder, dataset, lengths)
