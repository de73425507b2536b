import tarfile
from pathlib import Path

import pytest
from PIL import Image

import shardkit
from tests.support.labelled import picture, tag_by_key
from tests.support.packing import by_key, keys, strict_warnings, write_files

pytestmark = strict_warnings

HERE = Path()


def on_its_side(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture((40, 30), kind=kind, exif=exif)


def test_the_tags_are_those_of_the_upright_image_and_the_bytes_stay():
    images = {
        "wide.png": picture((33, 18)),
        "strip.gif": picture((100, 3), kind="GIF"),
        "square.png": picture((20, 21), "I;16"),
        "turned.jpg": on_its_side("JPEG"),
        "scan.tif": on_its_side("TIFF"),
    }
    shardkit.pack(write_files(HERE / "in/cat", images).parent, "out", check=True)
    tags = [tag_by_key("out", name) for name in ("width", "height", "aspect", "cls")]
    assert {key: tuple(tag[key] for tag in tags) for key in keys("out")} == {
        "cat/wide": (33, 18, "16:9", 0),
        "cat/strip": (100, 3, "2:1", 0),
        "cat/square": (20, 21, "1:1", 0),
        "cat/turned": (30, 40, "3:4", 0),
        "cat/scan": (30, 40, "3:4", 0),
    }
    assert by_key("out")["cat/turned"]["jpg"] == images["turned.jpg"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (picture((64, 64), kind="JPEG")[:-30], "truncated"),
        (picture((64, 64))[:-30], "truncated"),
        (b"<html>404</html>", "no format"),
        (b"", "empty"),
    ],
    ids=["jpeg", "png", "html", "empty"],
)
@pytest.mark.parametrize("source", ["in", "in.tar"])
def test_a_broken_image_is_bad_input(data, reason, source):
    write_files(HERE / "in", {"good.jpg": picture(), "bad.jpg": data})
    with tarfile.open("in.tar", "w") as archive:
        archive.add("in", "")
    with pytest.raises(shardkit.InputError, match=f"bad.*cannot be decoded: .*{reason}"):
        shardkit.pack(source, "out", check=True)
    with pytest.warns(UserWarning, match="Skipped 1 bad input"):
        shardkit.pack(source, "out", check=True, skip_bad=True)
    assert tag_by_key("out", "width") == {"good": 8}


def test_a_mask_is_checked_too_but_gives_no_tag():
    write_files(HERE, {"in/1.webp": picture((9, 9)), "gt/1.png": picture((3, 3))})
    shardkit.pack("in", "out", labels="gt", check=True)
    assert tag_by_key("out", "width") == {"1": 9}
    write_files(HERE, {"gt/1.png": b"?"})
    with pytest.raises(shardkit.InputError, match=r"the image in `label\.png`"):
        shardkit.pack("in", "broken", labels="gt", check=True)
