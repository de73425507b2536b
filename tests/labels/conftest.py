import pytest


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    """These tests name their files as a user in that folder would."""
    monkeypatch.chdir(tmp_path)
