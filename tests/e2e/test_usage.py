"""Help, the version, and what wrong usage is told."""

import re

import pytest

from harness import heapattach


@pytest.mark.parametrize("arguments, message", [
    ("", "a process id is missing"),
    ("0", "'0' is not a process id"),
    ("12x", "'12x' is not a process id"),
    ("4294967297", "is not a process id"),
    ("reprot x", "did you mean 'heapattach report'?"),
    ("detach 0", "did you mean '--detach'?"),
    ("--duraton 3 0", "did you mean '--duration'?"),
    ("--dura 3 0", "did you mean '--duration'?"),
    ("report --josn x", "did you mean '--json'?"),
    ("-x 0", "unknown option '-x'"),
    ("--raw=yes 0", "--raw takes no value"),
    ("0 -o", "--output needs a value"),
    ("--output= 0", "empty FILE"),
    ("-d soon 0", "--duration needs a time"),
    ("--depth 0 0", "--depth must be at least 1"),
    ("--depth 999999 0", "--depth must be at most"),
    ("--on-full block 0", "choose one of: wait, drop"),
    ("--detach --status 0", "cannot be used together"),
    ("--detach --raw 0", "--raw is not an option of '--detach'"),
    ("run --raw --summary true", "cannot be used together"),
    ("run --", "the program to run is missing"),
    ("report --json --html x y", "cannot be used together"),
    ("diff a", "a trace is missing"),
    ("diff a b c", "'c' is one argument too many"),
    ("check a", "check needs a limit"),
    ("export -o x a", "export needs --format"),
    ("\033[2J", "'\\x1b[2J' is not a process id"),
])
def test_wrong_usage_is_explained(arguments, message):
    result = heapattach(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("command", ["attach", "--detach", "run", "top", "report", "diff", "check", "export"])
def test_each_command_has_short_help_with_examples(command):
    text = heapattach(command, "--help").stdout
    assert "Examples:\n  heapattach" in text
    assert len(text.splitlines()) < 45
    assert heapattach("help", command).stdout == text


def test_version_is_printed():
    assert re.fullmatch(r"heapattach \d+\.\d+\.\d+\n", heapattach("--version").stdout)


def test_unwritable_standard_output_is_a_failure():
    with open("/dev/full", "w") as full:
        assert "No space left" in heapattach("--help", stdout=full, status=3).stderr
