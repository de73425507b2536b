"""Tars as other programs write them, and what WebDataset reads from them."""

import io
import tarfile

import webdataset

from tests.support.numbered import payload


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    """`members` are pairs of a name and its bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def numbered_tars(folder, counts, size=40, first=0):
    """Write tars of the samples that `tests.support.numbered` checks."""
    paths = []
    for count in counts:
        numbers = range(first, first := first + count)
        fields = (((f"{n}.bin", payload(n, size)), (f"{n}.cls", b"%d" % n)) for n in numbers)
        name = f"shard-{len(list(folder.glob('*.tar'))):06d}.tar"
        paths.append(write_tar(folder / name, [each for pair in fields for each in pair]))
    return paths


def webdataset_samples(urls):
    samples = webdataset.WebDataset(list(map(str, urls)), shardshuffle=False, empty_check=False)
    added = ("__url__", "__local_path__")
    return [{k: v for k, v in sample.items() if k not in added} for sample in samples]
