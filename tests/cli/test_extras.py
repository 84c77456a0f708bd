"""A setting whose extra is not installed."""

import base64
import subprocess
import sys

import pytest

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["sqlalchemy", "obstore", "cryptography"]))
from rdurable.cli import main
main()
"""
SETTINGS = {
    "archive": ("RDURABLE_ARCHIVE", "sqlite:///archive.db"),
    "blobs": ("RDURABLE_BLOB_STORE", "s3://bucket"),
    "crypto": ("RDURABLE_ENCRYPTION_KEYS", "first:" + base64.b64encode(bytes(range(32))).decode()),
}


@pytest.mark.parametrize("extra", SETTINGS)
def test_the_command_names_the_extra_without_a_traceback(monkeypatch, extra):
    monkeypatch.setenv(*SETTINGS[extra])
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, "runs"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ") and f"pip install 'rdurable[{extra}]'" in done.stderr
