"""ImageJ's stacks, whose planes a TIFF reader alone would miss or take for plain bands."""

import re
from typing import Any

import numpy as np

from shardkit.sources.inputs import InputFile
from shardkit.sources.protocols import Log
from shardkit.sources.raster.raster import Shape
from shardkit.sources.raster.raw import RawLayout


def stack_layout(file: InputFile, dataset: Any, log: Log) -> RawLayout | None:
    """Return where the planes lie if only the first has a page, as in any stack over 4 GB."""
    description = dataset.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
    if not description.startswith("ImageJ="):
        return None
    counts = {name: int(n) for name, n in re.findall(r"(?m)^(\w+)=(\d{1,9})$", description)}
    axes = [f"{counts[n]} {n}" for n in ("channels", "slices", "frames") if counts.get(n, 1) > 1]
    if len(axes) > 1 and dataset.count == 1:
        log.warn(
            f"{file.url} is an ImageJ stack of {' x '.join(axes)}. They become one axis of bands, "
            "in which the first of them changes fastest."
        )
    planes = counts.get("images", 1)
    if planes < 2 or dataset.subdatasets:
        return None
    with file.open() as stream:
        dtype = np.dtype(dataset.dtypes[0]).newbyteorder("<" if stream.read(1) == b"I" else ">")
    start = int(dataset.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1) or 0)
    layout = RawLayout.packed(Shape(dataset.height, dataset.width, planes), dtype, start, "chw")
    is_plain = not dataset.compression and dataset.block_shapes[0][1] == dataset.width
    if is_plain and dataset.count == 1 and start and layout.end <= file.size():
        return layout
    log.warn(
        f"{file.url} is an ImageJ stack of {planes} planes, of which only the first can be read. "
        "If it has the others, save them as an image sequence."
    )
    return None
