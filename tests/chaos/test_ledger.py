"""The checker, on ledgers that are written out here."""

import pytest

from . import ledger


def stream(*numbers, unsure=(), closed=True):
    return [
        ["opened", "signals-1", 0],
        ["sent", "signals-1", 0, 3, list(unsure)],
        ["took", "signals-1", 0, 0, [[0, number] for number in numbers]],
        *([["closed", "signals-1", 9]] if closed else []),
    ]


def step(ran, saw):
    return [*(["ran", "pay", each] for each in ran), *(["saw", "pay", each, 5] for each in saw)]


def value(*digests):
    arrivals = (["unpacked", "values-1/input", 7, digest] for digest in digests)
    return [
        ["opened", "values-1", 0],
        ["packed", "values-1/input", 7, "abc"],
        *arrivals,
        ["closed", "values-1", 9],
    ]


def limited(name, began, until, recorded=True):
    lines = [["ran", name, [0, began]], ["held", "api", 1, name, [0, began], until]]
    return lines + [["saw", name, [0, began], until]] * recorded


CASES = {
    "steps that take turns at a limit": (limited("a", 1, 3) + limited("b", 3, 5), []),
    "steps that overlap under it": (limited("a", 1, 4) + limited("b", 3, 5), ["over limit"]),
    "a former owner that runs on": (limited("a", 1, 4, recorded=False) + limited("b", 3, 5), []),
    "a value that arrives and is replayed": (value("abc", "abc"), []),
    "a value that a replay changes": (value("abc", "abd"), ["corrupted"]),
    "a value that never arrives": (value(), ["lost"]),
    "all taken": (stream(0, 1, 2), []),
    "an unsure one missing": (stream(0, 2, unsure=[1]), []),
    "one missing": (stream(0, 2), ["lost"]),
    "one twice": (stream(0, 1, 1, 2), ["doubled"]),
    "an unsure one twice": (stream(0, 1, 1, 2, unsure=[1]), ["doubled"]),
    "one also taken by a rival": ([*stream(0, 1, 2), ["took", "signals-1", 1, 0, [[0, 1]]]], ["doubled"]),
    "two swapped": (stream(0, 2, 1), ["reordered"]),
    "a replay that agrees": ([*stream(0, 1, 2), ["took", "signals-1", 0, 1, [[0, 1]]]], []),
    "a replay that differs": (
        [*stream(0, 1, 2), ["took", "signals-1", 0, 1, [[0, 2]]]],
        ["replayed differently"],
    ),
    "never closed": (stream(0, closed=False), ["stuck"]),
    "a failed run": ([["ended", "run", "RunFailedError()"]], ["ended badly"]),
    "a step cut short by a crash": (step([[1, 2], [3, 4]], [[3, 4]]), []),
    "a step that a frozen worker began late": (step([[1, 8], [3, 4]], [[3, 4]]), []),
    "a recorded step run again": (step([[1, 2], [6, 7]], [[1, 2]]), ["ran again"]),
    "a result replaced": (step([[1, 2], [3, 4]], [[1, 2], [3, 4]]), ["two results"]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_checker_judges(case):
    lines, expected = CASES[case]
    _, violations = ledger.check(lines)
    assert [kind for kind, _ in violations] == expected


def test_a_torn_line_is_passed_over(tmp_path):
    (tmp_path / "work-1.ledger").write_bytes(b'\n["ran","a",[1,2]];\n["ran","b",[3\n["ran","c",[5,6]];')
    assert [line[1] for line in ledger.read(tmp_path)] == ["a", "c"]


@pytest.mark.parametrize(
    "reply, wrong", [([[0, 0], 0], False), ([[0, 1], 1], True), ([[0, 0], 1], True), ([[0, 0], 2], True)]
)
def test_a_reply_must_name_its_request_and_where_that_was_taken(reply, wrong):
    lines = [["opened", "s", 0], ["closed", "s", 1], ["replied", "s", [0, 0], reply]]
    lines += [["took", "s", 0, number, [[0, number]]] for number in range(2)]
    assert ("wrong reply" in dict(ledger.check(lines)[1])) == wrong
