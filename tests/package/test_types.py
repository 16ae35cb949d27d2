"""Users' programs pass both type checkers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import docs

pytestmark = pytest.mark.slow


@pytest.fixture(params=["plain", "django"])
def programs(request, tmp_path):
    # Other tests run the examples meanwhile, so files come and go in `__pycache__`.
    ignore = shutil.ignore_patterns("django-shop", "__pycache__")
    if request.param == "django":  # apart, as its package has the name of the other example's module
        shutil.copy(Path(__file__).with_name("typed_outbox.py"), tmp_path)
        return shutil.copytree(docs.ROOT / "examples/django-shop", tmp_path, ignore=ignore, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("typed_program.py"), tmp_path)
    shutil.copytree(docs.ROOT / "examples", tmp_path / "examples", ignore=ignore)
    (tmp_path / "readme.py").write_text(docs.files("README.md")["shop.py"], "utf-8")
    return tmp_path


def check(*command, cwd):
    run = subprocess.run([sys.executable, "-m", *command], cwd=cwd, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_programs_pass_strict_mypy(programs):
    check("mypy", "--strict", "--explicit-package-bases", ".", cwd=programs)


def test_programs_pass_pyright(programs):
    (programs / "pyrightconfig.json").write_text(json.dumps({"reportUnnecessaryTypeIgnoreComment": "error"}))
    check("pyright", "--pythonpath", sys.executable, cwd=programs)


def test_examples_need_no_casts():
    sources = [path.read_text("utf-8") for path in docs.ROOT.glob("examples/**/*.py")]
    assert sources
    assert not any("cast(" in source or "type: ignore" in source for source in sources)
