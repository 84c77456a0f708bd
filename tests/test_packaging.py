"""The package works outside the checkout, however it was installed."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(kind, directory):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", directory, ROOT)
    (artifact,) = directory.iterdir()
    return artifact


def commit_working_tree(directory):
    """A repository of the files as they are now, committed or not."""
    hidden = shutil.ignore_patterns(".*", "__pycache__", "dist")
    shutil.copytree(ROOT, directory, ignore=hidden)
    shutil.copy(ROOT / ".gitignore", directory)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    # Neither the user's configuration nor the variables of a git hook may reach this repository.
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for command in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run(*git, *command, cwd=directory, env=env)
    return f"git+{directory.as_uri()}"


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.timeout(180)
@pytest.mark.parametrize(
    "kind", ["wheel", *(pytest.param(kind, marks=pytest.mark.full_size) for kind in ("sdist", "git"))]
)
def test_demo_runs_after_installing(kind, tmp_path):
    source = commit_working_tree(tmp_path / "repo") if kind == "git" else build(kind, tmp_path / "dist")
    site, elsewhere = tmp_path / "site", tmp_path / "elsewhere"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, source)

    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "rdurable"}
    assert (site / "rdurable" / "py.typed").exists()
    assert contents(site / "rdurable" / "lua") == contents(ROOT / "lua") != {}
    for folder in ("rdurable/web/static", "rdurable/web/templates"):
        assert contents(site / folder) == contents(ROOT / folder) != {}

    elsewhere.mkdir()
    outside = {"cwd": elsewhere, "env": {**os.environ, "PYTHONPATH": str(site)}}
    imported = run(sys.executable, "-c", "import rdurable; print(rdurable.__file__)", **outside)
    assert Path(imported.strip()).is_relative_to(site)
    story = run(site / "bin" / "rdurable", "demo", **outside)
    assert re.search(r"is retried.*SIGKILL.*ship +COMPLETED.*repeated no step", story, re.DOTALL), story
    assert not any(elsewhere.iterdir())


def test_whatever_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each
        for extra, many in project["optional-dependencies"].items()
        if "test" not in extra
        for each in many
    ]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in project["dependencies"] + extras}
    declared |= {"opentelemetry", "pydantic_ai"}  # from opentelemetry-api and pydantic-ai-slim
    declared |= {"pydantic_core", "typing_extensions"}  # pydantic requires them
    declared |= {"pytest", "annotationlib"}  # for the plugin that pytest loads, and in Python from 3.14
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("rdurable/**/*.py"))
    imported = set(re.findall(r"^ *(?:import|from(?= [\w.]+ import)) (\w+)", source, re.MULTILINE))
    assert "redis" in imported
    assert imported - declared - sys.stdlib_module_names == set()
