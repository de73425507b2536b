"""Small labelled inputs, and what a pack made of them."""

import io
import json
import zipfile

from PIL import Image

import shardkit


def picture(size=(8, 6), mode="RGB", kind="PNG", value=0, **options):
    file = io.BytesIO()
    Image.new(mode, size, value).save(file, kind, **options)
    return file.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    """Write a dict of contents, or a list of names that each hold their own name."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name in files:
            archive.writestr(name, files[name] if isinstance(files, dict) else name)
    return path


def class_names(url):
    """Return each key's class by name, once the field and the tag are seen to agree."""
    dataset = shardkit.Dataset(url)
    assert dataset.tag("cls").tolist() == [int(sample["cls"]) for sample in dataset]
    return {sample["__key__"]: dataset.classes[int(sample["cls"])] for sample in dataset}


def records(url):
    return {sample["__key__"]: json.loads(sample["json"]) for sample in shardkit.Dataset(url)}


def tag_by_key(url, name):
    dataset = shardkit.Dataset(url)
    keys = [sample["__key__"] for sample in dataset]
    return dict(zip(keys, dataset.tag(name).tolist(), strict=True))
