"""The Python in the manual.

A page's plain `python` blocks make one script, which `tests/docs` runs from top to bottom. A block that is fenced as
`python title="app.py"` is a file of a recipe, and needs a test of its own that names it.
"""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r'^( *)```python(?: title="([^"]+)")?\n(.*?)^\1```$', re.MULTILINE | re.DOTALL)


def _blocks(page):
    return [(title, textwrap.dedent(code)) for _, title, code in _BLOCK.findall((ROOT / page).read_text("utf-8"))]


def script(page):
    return "\n".join(code for title, code in _blocks(page) if not title)


def files(page):
    return {title: code for title, code in _blocks(page) if title}


def unpack(page, directory, *titles):
    """Write some of a page's files into `directory`: `unpack("docs/locks.md", tmp_path, "leader.py")`."""
    for title in titles:
        path = directory / title
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files(page)[title], "utf-8")
    return directory
