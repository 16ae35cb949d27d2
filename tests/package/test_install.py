"""The package as users get it: built, and installed outside the checkout with no extras."""

import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.docs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def run(*command, cwd, succeeds=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(requirement, directory):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=directory)
    pip = sys.executable, "-m", "pip", "--python", "env/bin/python"
    run(*pip, "install", "-c", ROOT / "constraints.txt", requirement, cwd=directory)
    return directory / "env/bin"


def test_wheel_and_sdist_are_whole_and_the_wheel_runs_the_demo(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)  # builds the wheel from the sdist
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    # Other tests write bytecode meanwhile, at first under a name that does not end in ".pyc".
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert {".lua", ".js", ".css", ".typed"} <= {path.suffix for path in files}
    expected = {str(path.relative_to(ROOT / "src")) for path in files}
    with zipfile.ZipFile(wheel) as archive:
        assert expected <= set(archive.namelist())
    with tarfile.open(sdist) as archive:
        assert expected <= {name.partition("/src/")[2] for name in archive.getnames()}

    programs = install(wheel, tmp_path)
    run(programs / "latchwork", "demo", cwd=tmp_path)
    refusal = run(programs / "latchwork", "web", cwd=tmp_path, succeeds=False)
    assert "latchwork[web]" in refusal
    assert "Traceback" not in refusal
    assert "latchwork[web]" in run(programs / "python", "-c", "import latchwork.web", cwd=tmp_path, succeeds=False)


def test_install_from_a_git_url_runs_the_demo(tmp_path):
    programs = install(f"git+{ROOT.as_uri()}", tmp_path)
    run(programs / "latchwork", "demo", cwd=tmp_path)


def test_manual_builds_with_its_api_reference(tmp_path):
    run(sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)
    assert "The fencing token" in (tmp_path / "api/index.html").read_text("utf-8")
