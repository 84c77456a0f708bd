"""What a type checker makes of code that uses rdurable."""

import subprocess
import sys
from pathlib import Path

import pytest

from rdurable.model.settings import SettingOptions, Settings

ROOT = Path(__file__).parents[1]
# Django's own types are a separate package, so its example is left out.
FILES = ["tests/typed_app.py", "examples/agent.py", "examples/checkout.py", "examples/subscription.py"]


@pytest.mark.timeout(300)
def test_right_code_passes_mypy_and_each_marked_mistake_is_caught():
    options = ["--strict"]  # as for the lint, whose cache then serves; it reports an unused ignore too
    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", *options, *FILES], cwd=ROOT, capture_output=True, text=True
    )
    assert mypy.returncode == 0, mypy.stdout + mypy.stderr


def test_a_type_checker_knows_every_setting():
    assert {"url", *SettingOptions.__annotations__} == set(Settings.model_fields)
