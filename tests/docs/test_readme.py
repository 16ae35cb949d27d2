import os
import re
import signal
import subprocess
import sys

import latchwork
from tests.support import docs


def test_first_program_closes_its_order_and_stops_on_ctrl_c(tmp_path):
    docs.unpack("README.md", tmp_path, "shop.py")
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path), "HOME": str(tmp_path), "PYTHONUNBUFFERED": ""}
    ours, theirs = os.openpty()  # a terminal gets whole lines; unbuffered, the job's words can land among the handler's
    command = [sys.executable, "shop.py"]
    with open(ours) as screen, subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=theirs) as shop:
        os.close(theirs)
        try:
            line = next(line for line in screen if line.startswith("closing"))
            shop.send_signal(signal.SIGINT)
            assert shop.wait(60) == 0
        finally:
            shop.kill()
    assert re.fullmatch(r"closing A-1 with fencing token \d+\n", line)


def test_api_reference_has_every_public_name():
    listed = set(re.findall(r"^::: latchwork\.(\w+)", (docs.ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE))
    assert set(latchwork.__all__) <= listed


def test_links_between_files_lead_somewhere():
    pages = [docs.ROOT / page for page in [*docs.PAGES, "CONTRIBUTING.md", "CHANGELOG.md"]]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_links_to_headings_lead_somewhere():
    """`mkdocs build --strict` checks those within the manual. These are the ones into it."""
    links = [
        link
        for page in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")
        for link in re.findall(r"\]\((docs/[\w.]+)#([\w-]+)\)", (docs.ROOT / page).read_text("utf-8"))
    ]
    assert links
    for page, anchor in links:
        headings = re.findall(r"^#+ (.*)", (docs.ROOT / page).read_text("utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], page
