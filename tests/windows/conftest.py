import pytest

from tests.support.scenes import Scene, pack_tiles


@pytest.fixture(scope="session")
def scenes():
    return {"a": Scene.made(37, 45), "b": Scene.made(20, 9, seed=1)}


@pytest.fixture(scope="session")
def tiles(tmp_path_factory, scenes):
    return pack_tiles(tmp_path_factory.mktemp("scenes"), scenes, tile=8)
