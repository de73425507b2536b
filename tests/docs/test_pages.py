"""The README and the manual are true: their code runs, and their links lead somewhere.

A page's `sh` and `python` blocks run in order in a folder that holds `photos/`, with a bucket
called `bucket` at hand. A Python block that starts with `# name.py` is saved under that name,
and a shell block of one `python` or `torchrun` command runs it.
"""

import os
import re
import sys
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.command import python
from tests.support.pages import FENCED, ROOT, SAVED_AS, write_photos
from tests.support.warm import Job

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAUNCH = re.compile(r"(python|torchrun .*) \w+\.py\n")


def runnable_blocks(page):
    blocks = FENCED.findall(page.read_text())
    assert {language for language, _ in blocks} <= {"sh", "python", "text", "json", "mermaid"}, page
    return [(language, code) for language, code in blocks if language in ("sh", "python")]


def as_script(blocks):
    statements = []
    for language, code in blocks:
        if language == "sh":
            statements.append(f"__import__('subprocess').check_call(['bash', '-ec', {code!r}])")
        else:
            name = SAVED_AS.match(code)
            statements.append(f"open({name[1]!r}, 'w').write({code!r})" if name else code)
    return "\n".join(statements)


@pytest.fixture
def workplace(s3_client, tmp_path, monkeypatch):
    with suppress(s3_client.exceptions.BucketAlreadyOwnedByYou):
        s3_client.create_bucket(Bucket="bucket")
    for entry in s3_client.list_objects_v2(Bucket="bucket").get("Contents", []):
        s3_client.delete_object(Bucket="bucket", Key=entry["Key"])
    write_photos(tmp_path / "photos")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES[1:])), ids=lambda p: p.name)
@pytest.mark.slow
def test_the_code_runs(page, workplace):
    code = runnable_blocks(page)
    if page.name == "trainers.md":  # It borrows the dataset and task.py.
        code = runnable_blocks(page.with_name("recipes.md"))[:2] + code
    for launches, blocks in groupby(code, lambda b: LAUNCH.fullmatch(b[1])):
        if not launches:
            (workplace / "page.py").write_text(as_script(blocks))
        Job(*(launches[0] if launches else "python page.py").split(), cwd=workplace).check()


def test_the_readme_runs_as_a_script_even_under_spawn(workplace):
    start = "import multiprocessing\nmultiprocessing.set_start_method('spawn')\n"
    (workplace / "page.py").write_text(start + as_script(runnable_blocks(PAGES[0])))
    python("page.py", cwd=workplace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
