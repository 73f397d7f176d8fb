import subprocess
import sys

import pytest
from outside import Environment, distribution


@pytest.fixture
def environment(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return Environment(tmp_path)


@pytest.fixture
def source(tmp_path):
    """The source distribution, unpacked."""
    subprocess.run(["tar", "-xf", distribution("*.tar.gz")], cwd=tmp_path, check=True)
    [folder] = tmp_path.glob("rowkit-*")
    return folder
