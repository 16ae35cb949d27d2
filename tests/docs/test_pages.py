import os
import subprocess
import sys

import pytest

from tests.support import docs


@pytest.mark.parametrize("page", [page for page in docs.PAGES if docs.script(page)])
def test_code_on_the_page_runs(page, own_server, tmp_path):
    docs.unpack(page, tmp_path, *docs.files(page))
    (tmp_path / "page.py").write_text(docs.script(page), "utf-8")
    environment = {**os.environ, "LATCHWORK_URL": own_server().url, "XDG_STATE_HOME": str(tmp_path)}
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_every_file_of_a_recipe_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in docs.ROOT.glob("tests/**/test_*.py"))
    assert [(page, title) for page in docs.PAGES for title in docs.files(page) if f'"{title}"' not in tests] == []
