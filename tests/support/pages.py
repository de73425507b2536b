"""The code on the manual's pages, and the photos that it reads."""

import ast
import re
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SAVED_AS = re.compile(r"# (\w+\.py)\n")


def scripts_on(page):
    """Return the code of each block that starts with `# name.py`, by that name."""
    blocks = FENCED.findall((ROOT / "docs" / page).read_text())
    return {name[1]: code for _, code in blocks if (name := SAVED_AS.match(code))}


def class_from(page, script, name, **names):
    """Return one class of a script, given the `names` that it uses, without running the rest."""
    body = ast.parse(scripts_on(page)[script]).body
    [definition] = [node for node in body if getattr(node, "name", None) == name]
    exec(ast.unparse(definition), names)
    return names[name]


def write_photos(folder):
    rng = np.random.default_rng(0)
    for name in ("birds", "cats", "dogs"):
        (folder / name).mkdir(parents=True)
        for number in range(40):
            pixels = rng.integers(0, 256, (24, 24, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number:04d}.jpg")
