"""A class's name says which class is meant, wherever in the package one meets it."""

import re
from collections import defaultdict
from pathlib import Path

import shardkit


def test_each_class_name_is_used_once():
    package, homes = Path(shardkit.__file__).parent, defaultdict(list)
    for path in package.rglob("*.py"):
        for name in re.findall(r"^ *class (\w+)[(:]", path.read_text(), re.MULTILINE):
            homes[name].append(str(path.relative_to(package)))
    assert homes["Loader"] == ["reading/loader.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
