import subprocess
import sys

from tests.support import docs


def test_fixture_serves_a_users_own_test(tmp_path):
    docs.unpack("docs/messages.md", tmp_path, "search.py")
    docs.unpack("docs/testing.md", tmp_path, "test_search.py")
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout + run.stderr
