import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from .conftest import root
from .flows import echo

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"


def parse(line):
    """Check a command line's name, flags and arguments, and run nothing."""
    name, *arguments = shlex.split(re.split(r" [>|#] ", line)[0])
    root().commands[name].make_context(name, arguments)
    return name


def test_every_command_has_a_valid_example_and_a_place_in_the_manual():
    manual = MANUAL.read_text()
    for name, command in root().commands.items():
        assert {parse(line) for line in re.findall(r"rdurable (.*)", command.epilog)} == {name}
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert {"--url", "--namespace"} <= flags
        assert "--json" in flags or name in ("demo", "dev", "worker", "serve")
        assert f"`{name}" in manual
        assert {flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)} == set()
    assert len([parse(line) for line in re.findall(r"^rdurable ([a-z].*)", manual, re.MULTILINE)]) > 10


async def test_each_help_prints_its_example(cli):
    for name in root().commands:
        assert f"$ rdurable {name}" in re.sub("\x1b\\[[0-9;]*m", "", (await cli(name, "--help")).out)


def test_help_does_not_import_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "rdurable", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\S+)$", result.stderr, re.MULTILINE))
    assert "doctor" in result.stdout
    assert "rdurable.cli.steer" in imported
    assert not imported & {"redis", "rdurable._api", "rdurable.client", "rdurable.runtime", "rdurable.store"}


MISTAKES = {
    "start flow {oops": (2, "line 1, column 2"),
    "start flow 1e999": (1, "cannot"),
    "start flow --delay 30": (2, "--delay"),
    "start flow --delay 1h --at now": (2, "not both"),
    "start flow --id ''": (2, "run_id"),
    "start flow --priority 99999999999999999999": (2, "priority"),
    "start \udcff": (2, "name"),
    "signal token --ttl soon": (2, "invalid duration"),
    "show absent": (1, 'no run "absent"'),
    "logs absent --follow": (1, 'no run "absent"'),
    "result absent": (1, 'no run "absent"'),
    "runs --status done": (2, "Use one of"),
    "runs --cursor x": (2, "cursor"),
    "runs --version 0": (2, "version"),
    "runs --url localhost": (2, "must start with"),
    "runs --namespace ''": (2, "namespace"),
    "cancel": (2, "no run given"),
    "cancel r --tag t": (2, "both"),
    "cancel --tag ''": (2, "tag"),
    "delete --status running": (2, "completed, failed or cancelled"),
    "signals drop": (2, "name the token"),
    "events --older-than 3": (2, "--older-than"),
    "schedules pause": (2, "name the workflow"),
    "schedules trigger absent": (1, "absent"),
    "workflows forget absent": (1, "absent"),
    "worker app.py --drain-timeout 5": (2, "--drain-timeout"),
    "worker app.py --interval 5": (2, "--interval"),
    "check .": (2, "no Python file"),
}


async def test_a_mistake_gets_one_line_and_changes_nothing(cli, connect):
    for line, (status, message) in MISTAKES.items():
        output = await cli(*shlex.split(line), status=status)
        assert re.fullmatch(f"Error: .*{message}.*\n", output.err), line
        assert output.out == ""
    stats = await connect().stats()
    assert (stats.by_workflow, stats.buffered_tokens) == ({}, 0)


async def test_an_unreachable_redis_is_reported_without_its_password(cli, monkeypatch):
    monkeypatch.setenv("RDURABLE_REQUEST_TIMEOUT", "1800ms")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"redis://:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        waiting, error = (await cli("runs", "--url", url, status=1)).err.splitlines()
    assert "Redis is not answering" in waiting
    assert error.startswith("Error: cannot use Redis at redis://:***@127.0.0.1")


async def test_a_closed_pipe_is_no_error_to_print(connect):
    await connect().start("flow")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "rdurable", "runs"], stdout=pipe, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (1, b"")


async def test_the_demo_says_how_to_install_redis(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {**os.environ, "PATH": str(tmp_path)})
    assert "apt-get install redis-server" in (await cli("demo", status=1)).err


async def test_completion(cli, serve, monkeypatch):
    engine = await serve(echo)
    for id in ("order-1", "order-$(date)", "other"):
        await engine.start(echo, run_id=id)
    monkeypatch.setenv("_RDURABLE_COMPLETE", "complete_bash")
    for typed, offered in {
        "sched": ["schedules"],
        "logs --fo": ["--follow"],
        "runs --status f": ["failed"],
        "show ord": ["order-1"],
        "start e": ["echo"],
        "show --namespace elsewhere ord": [],
        "show --url nonsense ord": [],
    }.items():
        monkeypatch.setenv("COMP_WORDS", f"rdurable {typed}")
        monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
        assert (await cli()).out.split() == offered
