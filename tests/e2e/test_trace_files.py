"""Traces that are cut, malformed, hostile, or saved in another way."""

import gzip
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import heapattach, report_json, run
from tracegen import Recording, functions, small_recording


def zstd(data):
    return run("zstd", "-c", input=data, text=False).stdout


def save(data, path="trace"):
    Path(path).write_bytes(data)
    return path


@pytest.mark.parametrize("kind, pack", [("profile", bytes), ("profile", zstd), ("summary", gzip.compress),
                                        ("heaptrack", bytes), ("raw", zstd)])
def test_a_trace_cut_at_any_byte_never_passes(kind, pack):
    whole = pack(small_recording().text(kind).encode()).removesuffix(b"\n")
    for size in range(len(whole)):
        status = heapattach("check", "--max-leaked", "1G", save(whole[:size]), status=(3, 4)).returncode
        assert status == 4 or pack is not bytes or size < len("v 10400 3")


def test_a_trace_that_is_still_written_is_reported_as_incomplete():
    text = small_recording().text(end=None).encode()
    trace = save(zstd(text + b"+ 1") + zstd(b"f\n")[:7])
    report = report_json(trace)
    assert (report["complete"], report["end_reason"], report["totals"]["leaked_bytes"]) == (False, "cut", 1300)
    assert heapattach("report", trace).stdout.startswith("WARNING: the trace is incomplete")


def test_lost_events_are_shown():
    trace = small_recording(header=["#L 3", "#L a"]).save()
    report = report_json(trace)
    assert (report["complete"], report["lost_events"]) == (False, 13)
    assert "13 events were lost" in heapattach("report", trace).stdout


START = b"v 10400 3\n#H 1 profile\ns 1 f\ni 10 1 1\nt 1 0\na 8 1 0\n"


@pytest.mark.parametrize("rest, cause", [
    (b"+ 1", "allocation kind 1"),
    (b"t 1 2", "stack node 2"),
    (b"t 2 1", "address 2"),
    (b"i 10 1 2", "string 2"),
    (b"a 8 1 1", "thread 1"),
    (b"a ffffffffffffffff 1 0", "too large"),
    (b"+ 10000000000000000", "not a 64-bit hex number"),
    (b"+ 0x", "not a 64-bit hex number"),
    (b"+ p", "not a 64-bit hex number"),
    (b"+ `", "not a 64-bit hex number"),
    (b"+", "missing"),
    (b"- 0", "frees more than was allocated"),
    (b"- 0 1", "age 1"),
    (b"s ff short", "shorter"),
    (b"v 10400 3", "second trace"),
    (b"hello", "no line of a trace"),
    (b"#E gone", "not a reason"),
    (b"s " + b"x" * (5 << 20), "longer than 4 MiB"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_malformed_line_is_named(rest, cause):
    result = heapattach("report", save(START + rest + b"\n+ 0" * 10 + b"\n#E exited\n", "bad.txt"), status=3)
    assert "bad.txt: line 7: " in result.stderr and cause in result.stderr and not result.stdout


@pytest.mark.parametrize("data, cause", [
    (b"", "empty"),
    (b"\x7fELF\x02\x01\x01" + bytes(100), "not a trace"),
    (b"name,size\nmain,3\n", "not a trace"),
    ("v 10400 3\n".encode("utf-16"), "not a trace"),
    (b"v 10400 3\nX service\nI 0 0\n", "page size"),
    (b"v 10400 3\rX service\r", "carriage return"),
    (b"v 10400 4\n", "version 4"),
    (b"v 10400 3\n#H 2 profile\n", "newer"),
    (b"\x28\xb5\x2f\xfd" + b"\xff" * 50, "damaged"),
    (START + b"c 5\nc 4\n", "backwards"),
    (START + b"#E exited\n+ 0\n", "goes on"),
    (START + b"a 7fffffffffffff 1 0\n+ 1\n+ 1\n", "impossibly large"),
    (START + b"".join(b"t 1 %x\n" % node for node in range(1, 20000)) + b"a 1 %x 0\n" % 20000, "deeper"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_file_that_is_no_trace_is_refused(data, cause):
    assert cause in heapattach("report", save(data), status=3).stderr


@pytest.mark.parametrize("filling", [b"\n", b"\0", b"t 1 0\n", b"a 8 1 0\n", b"c 0\n", b"#K mark\n", b"# note\n"])
def test_a_decompression_bomb_is_refused(filling):
    frame = zstd(filling * (8 << 20))
    assert re.search(r"line \d+: ", heapattach("report", save(zstd(START) + frame * 2000), status=3).stderr)


FORMS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n\n \n"),
    "no final newline": lambda data: data[:-1],
    "gzip members": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "zstd frames": lambda data: zstd(data[:9]) + zstd(data[9:]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["profile", "summary", "raw", "heaptrack"])
def test_files_as_people_save_them_give_the_clean_result(kind, form):
    text, patterns = small_recording().text(kind).encode(), b"leak:^keep$\nleak:^other$\n"
    clean = report_json(save(text, "trace.gz"), "--suppressions", save(patterns, "known"))
    resave = FORMS[form]
    assert report_json(save(resave(text), "trace.gz"), "--suppressions", save(resave(patterns), "known")) == clean


def test_standard_input_takes_compressed_traces():
    piped = heapattach("report", "--json", "-", input=zstd(small_recording().text().encode()), text=False)
    assert json.loads(piped.stdout)["totals"]["leaked_bytes"] == 1300
    heapattach("diff", "-", "-", status=2)


def test_later_extensions_and_heaptracks_quirks_are_passed_over():
    extended = START + b"#Z new\n#zone 1\n+ 0 7 later\n+ 0\n- 0 0 0 more\nc 1 5\n#E exited\n"
    assert report_json(save(extended))["totals"]["leaked_bytes"] == 8
    script = b"v 10400 3\nX python3 -c import os\nprint(1)\nx = 2\nI 1000 10\ns 1 f\ni 10 1\nt 1 0\na 8 1\n+ 0\n"
    assert report_json(save(script))["totals"]["leaked_bytes"] == 8


def test_a_bad_suppression_is_named():
    known = save(b"leak:a\nfun:b\n", "known")
    result = heapattach("report", "--suppressions", known, small_recording().save(), status=3)
    assert "known: line 2: expected 'leak:PATTERN'" in result.stderr


def test_hostile_text_stays_text_in_every_output():
    hostile = b'a b;"</script>&]]>\n\r\x1b[2J\x07\xff\xef\xbf\xbf\\x41%s'
    long_name = "x" * 20480
    recording = Recording(command=hostile)
    recording.mark(hostile)
    recording.allocate((hostile, long_name), 64, thread=hostile)
    trace = recording.save("a \x1b[2J\n.txt")
    shown = hostile.decode(errors="backslashreplace")
    report = report_json(trace)
    assert functions(report["stacks"][0]) == (shown, long_name)
    assert report["threads"][0]["name"] == report["traces"][0]["marks"][0]["label"] == shown
    assert report_json(trace, "--since", hostile, "--thread", hostile)["totals"]["leaked_bytes"] == 64

    commands = [["report", "--timeline", "--no-fold"], ["report", "--group-by", "thread"],
                ["diff", small_recording().save()], ["report", "--tree", "top-down"],
                ["check", "--max-leaked", "0", "--junit", "junit.xml"],
                *(["export", "--format", form, "-o", "-"] for form in ("folded", "massif", "heaptrack"))]
    for command in commands:
        output = heapattach(*command, trace, status=(0, 1), text=False).stdout.decode()
        assert "</script>&]]>\\x0a\\x0d\\x1b" in output and not re.search("[\0-\t\v-\x1f]", output), command
    assert "</script>&]]>" in ElementTree.parse("junit.xml").find(".//failure").text
    assert heapattach("export", "--format", "folded", "-o", "-", trace).stdout.count(";") == 1


def module_lines(name, number):
    path = f"/opt/service/lib/{name}.so"
    segments = "0 4a0 1000 12d 2000 a4 3e28 1f0"
    return f"m {len(path):x} {path} {0x7f0000000000 + (number << 16):x} {segments}\n#B {number + 1:040x}\n"


LIBRARIES = "".join(module_lines(f"library{number}", number) for number in range(300))


def test_a_raw_trace_that_lists_all_modules_for_each_plugin_is_read():
    """The first release wrote these."""
    rounds = "".join(f"m 1 -\n{LIBRARIES}{module_lines('ab'[i % 2], 300)}t 7f00012c1100 0\n"
                     f"+ 8 {i + 1:x} {i + 1:x}0 {i * 7919 % 4096:x} 0\n" for i in range(3000))
    trace = save(zstd(f"v 10400 3\n#H 1 raw\n{rounds}#E exited\n".encode()))
    leaks = report_json(trace, "--group-by", "module")["groups"]
    assert {Path(group["name"]).stem: group["leaked_bytes"] for group in leaks} == {"a": 12000, "b": 12000}


@pytest.mark.parametrize("filling", ["m 1 -\n", f"m 1 -\n{module_lines('a', 0)}", "#B 00\n", f"m 1 -\n{LIBRARIES}"],
                         ids=["forget", "one", "build_id", "list"])
def test_a_bomb_of_modules_is_refused(filling):
    frame = zstd(filling.encode() * ((64 << 20) // len(filling)))
    start = zstd(f"v 10400 3\n#H 1 raw\n{module_lines('a', 0)}".encode())
    assert "expands far more" in heapattach("report", save(start + frame * 200), status=3).stderr
