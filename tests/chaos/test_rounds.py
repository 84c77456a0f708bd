"""Short seeded rounds of the chaos suite."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from .breaks import BREAKS, Break
from .cluster_rig import CLUSTER_FAULTS
from .rig import FAULTS

pytestmark = pytest.mark.timeout(150)


def play(arguments):
    command = [sys.executable, "-m", "tests.chaos", *arguments.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_round_with_every_fault_has_no_violation():
    report = play(
        f"--signals 4000 --faults {len(FAULTS)} --streams 12 --seed 2"
    )  # its values reach both ends
    assert set(re.findall(r"\b1 ([a-z_]+)", re.search("^faults: .*", report, re.MULTILINE)[0])) == set(FAULTS)
    load = re.search(
        r"load: (\S+) signals, (\S+) events, (\S+) entity operations, (\S+) steps, (\S+) chunks", report
    )
    signals, *others = (int(count.replace(",", "")) for count in load.groups())
    assert signals >= 4000 and all(others)
    assert re.search(r"^values: [1-9]\S* of 1 to 4,194,304 bytes", report, re.MULTILINE), report
    assert re.search(r"^requests: [1-9]", report, re.MULTILINE), report
    assert re.search(r"^limits: [1-9]", report, re.MULTILINE), report
    assert re.search(r"^turns: [1-9]", report, re.MULTILINE), report
    assert "violations: none" in report


@pytest.mark.full_size
def test_a_round_on_a_cluster_with_every_fault_has_no_violation():
    report = play(f"--cluster --signals 2000 --faults {len(CLUSTER_FAULTS)} --streams 8 --largest 100000")
    assert all(f" {name}" in report for name in CLUSTER_FAULTS), report
    assert "violations: none" in report


@pytest.mark.parametrize(
    "name, arguments",
    [
        pytest.param("handshake", "--signals 500 --faults 0 --patience 3", marks=pytest.mark.full_size),
        pytest.param("fencing", "--signals 100 --faults 60", marks=pytest.mark.full_size),
        pytest.param("resend", "--signals 3000 --faults 100", marks=pytest.mark.full_size),
        ("fairness", "--signals 500 --faults 0 --streams 8"),
        pytest.param("ahead", "--signals 5000 --faults 0", marks=pytest.mark.full_size),
        pytest.param("ahead-time", "--signals 5000 --faults 0", marks=pytest.mark.full_size),
        pytest.param("stack", "--signals 2000 --faults 0 --streams 12", marks=pytest.mark.full_size),
        pytest.param("repeat", "--signals 1500 --faults 30", marks=pytest.mark.full_size),
        pytest.param("forget", "--signals 1500 --faults 0 --patience 5", marks=pytest.mark.full_size),
        pytest.param("take", "--signals 1500 --faults 0", marks=pytest.mark.full_size),
        pytest.param("withdraw", "--signals 5000 --faults 0", marks=pytest.mark.full_size),
    ],
    ids=[
        "handshake",
        "fencing",
        "resend",
        "fairness",
        "ahead",
        "ahead-time",
        "stack",
        "repeat",
        "forget",
        "take",
        "withdraw",
    ],
)
def test_a_round_catches_a_break(name, arguments):
    report = play(f"--break {name} --streams 4 --largest 1000 {arguments}")
    assert re.search(rf"^{BREAKS[name].violation}: ", report, re.MULTILINE), report
    # A slow machine can look stuck, but cannot leave a waiter beside a buffered signal.
    assert name != "handshake" or "both a waiter and a buffered signal" in report, report


@pytest.mark.parametrize("old", ["no such text", "function"])
def test_a_break_that_no_longer_fits_the_script_is_refused(old):
    with pytest.raises(LookupError, match="Update this break"):
        Break(old, "").apply()
