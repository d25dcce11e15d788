"""The verdicts of `check`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import heapattach
from tracegen import Recording, functions, small_recording


@pytest.mark.parametrize("kind", ["profile", "summary", "raw"])
@pytest.mark.parametrize("option, value", [("--max-growth", 300), ("--max-leaked", 300), ("--max-peak", 1800),
                                           ("--max-allocations", 6)])
def test_a_limit_may_be_reached_but_not_exceeded(kind, option, value):
    trace = small_recording().save(kind=kind)
    assert heapattach("check", "--since", "warm", option, value, trace).stdout.startswith("PASS")
    assert heapattach("check", "--since", "warm", option, value - 1, trace, status=1).stdout.startswith("FAIL")


def test_a_failure_names_its_stacks_in_every_output():
    arguments = ("check", "--since", "warm", "--max-growth", "1", "--max-peak", "1M", small_recording().save())
    assert "keep" in heapattach(*arguments, status=1).stdout
    verdict = json.loads(heapattach(*arguments, "--json", "--junit", "junit.xml", status=1).stdout)
    assert [(limit["metric"], limit["verdict"], limit["value"]) for limit in verdict["limits"]] == [
        ("growth", "failed", 300), ("peak", "passed", 1800)]
    assert [functions(entry) for entry in verdict["limits"][0]["stacks"]] == [("keep", "serve", "main")]
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    assert "keep" in suite.find("testcase[@name='max-growth']/failure").text


def test_a_baseline_bounds_the_increase():
    grown = small_recording(line_shift=3)
    grown.allocate("fresh main", 64)
    traces = ("--baseline", small_recording().save("main"), grown.save("branch"))
    heapattach("check", "--max-leaked", "64", *traces)
    text = heapattach("check", "--max-leaked", "63", *traces, status=1).stdout
    assert "fresh" in text and "keep" not in text
    small_recording().save("main", end=None)
    assert "main: the trace is incomplete" in heapattach("check", "--max-leaked", "1G", *traces, status=4).stdout


@pytest.mark.parametrize("limit", ["0", "1G"])
@pytest.mark.parametrize("header, end, arguments, cause", [
    ([], None, [], "cut off"),
    ([], "cut", [], "cut off"),
    ([], "limit --max-size", [], "--max-size"),
    (["#L 3"], "detached", [], "3 events were lost"),
    (["#W allocator malloc is linked in"], "exited", [], "malloc is linked in"),
    ([], "detached", ["--since", "hot"], "no mark 'hot'"),
    ([], "detached", ["--until", "hot"], "no mark 'hot'"),
    ([], "detached", ["--since", "1h"], "window is empty"),
    ([], "detached", ["--thread", "nobody"], "no allocation"),
    ([], "detached", ["--mmap"], "no mapping"),
])
def test_a_trace_that_cannot_tell_gets_no_verdict(header, end, arguments, cause, limit):
    trace = small_recording(header=header).save(end=end)
    result = heapattach("check", "--max-leaked", limit, "--junit", "junit.xml", *arguments, trace, status=4)
    assert cause in result.stdout
    assert cause in ElementTree.parse("junit.xml").find(".//error").text


@pytest.mark.parametrize("header, end, failing", [
    ([], "died signal 9", "growth leaked peak allocations"),
    ([], "exec", "growth leaked peak allocations"),
    (["#W descendants 5 were not recorded"], "exited", "growth leaked peak allocations"),
    ([], "limit --max-size", "peak allocations"),
    ([], None, "peak allocations"),
    (["#L 3"], "detached", "allocations"),
    (["#W allocator malloc is linked in"], "exited", "allocations"),
])
def test_a_trace_that_cannot_pass_still_fails_what_it_surely_exceeds(header, end, failing):
    trace = small_recording(header=header).save(end=end)
    for name in "growth", "leaked", "peak", "allocations":
        heapattach("check", f"--max-{name}", "1", trace, status=1 if name in failing else 4)
        heapattach("check", f"--max-{name}", "1000000", trace, status=4)


def test_a_baseline_that_ended_early_makes_no_failure_sure():
    grown = small_recording()
    grown.allocate("fresh main", 64)
    heapattach("check", "--max-leaked", "1", "--baseline", small_recording().save("main", end="died"),
               grown.save("branch"), status=4)


def test_blocks_that_cannot_be_old_enough_do_not_pass_as_no_leak():
    trace = small_recording().save()
    assert "--min-age" in heapattach("check", "--min-age", "1h", "--max-leaked", "1", trace, status=4).stdout
    assert "Nothing leaked" not in heapattach("report", "--min-age", "1h", trace).stdout
    heapattach("check", "--min-age", "1h", "--max-growth", "1M", trace)
    heapattach("check", "--min-age", "1ms", "--max-leaked", "1M", trace)


@pytest.mark.parametrize("pattern", ["^", "$", "^$", " ^ ", "^^"])
def test_a_suppression_of_anchors_alone_is_an_error(pattern):
    Path("known").write_text(f"leak:{pattern}\n")
    result = heapattach("check", "--max-leaked", "1", "--suppressions", "known", small_recording().save(), status=3)
    assert "line 1: expected 'leak:PATTERN'" in result.stderr
    embedded = small_recording(header=[f"S leak:{pattern.strip()}"]).save("embedded")
    heapattach("check", "--max-leaked", "1", embedded, status=1)


def test_a_sampled_count_allows_for_small_blocks_that_were_never_sampled():
    recording = Recording(header=["#S 80000"])
    recording.free(recording.allocate("work main", 8 << 20))
    trace = recording.save()
    heapattach("check", "--max-allocations", "100", trace, status=4)
    heapattach("check", "--max-allocations", "100000000", trace)


def test_a_filtered_summary_gives_only_a_lower_bound_of_the_peak():
    trace = small_recording().save(kind="summary")
    heapattach("check", "--max-peak", "1M", trace)
    assert "lower bound" in heapattach("check", "--max-peak", "1M", "--match", "keep", trace, status=4).stdout
    heapattach("check", "--max-peak", "1", "--match", "keep", trace, status=1)


def test_heaptrack_gives_only_a_lower_bound_of_what_leaked_in_a_window():
    # The second block may be the leaked one.
    Path("trace").write_text("v 10400 3\ni 1000 0\nt 1 0\na 400 1\n+ 0\nc 64\nc c8\n+ 0\n- 0\nc 12c\n# ips: 1\n")
    heapattach("check", "--max-leaked", "1k", "trace")
    assert "lower bound" in heapattach("check", "--max-leaked", "1", "--since", "150ms", "trace", status=4).stdout


def test_the_stack_that_leaks_most_stands_for_a_row():
    recording = Recording()
    for wrapper, size in ("xmalloc", 60), ("strdup", 50), ("zmalloc", 100):
        recording.allocate(f"{wrapper} keep main", size)
    assert "via zmalloc" in heapattach("report", recording.save()).stdout


def test_a_warning_about_children_only_informs():
    trace = small_recording(header=["#W children 2 children were not recorded"]).save()
    assert "2 children" in heapattach("check", "--max-leaked", "1G", trace).stdout


@pytest.mark.parametrize("limit, status", [(1300, 0), (1299, 4), (1000, 4), (999, 1)])
def test_missed_frees_matter_only_where_the_verdict_hangs_on_them(limit, status):
    recording = small_recording()
    recording.free(recording.allocate("keep serve main", 100), missed=True)
    heapattach("check", "--max-leaked", limit, recording.save(), status=status)


@pytest.mark.parametrize("samples, limit, status", [(100, "500k", 0), (100, "420k", 4), (100, "380k", 4),
                                                    (100, "300k", 1), (0, "1k", 4), (0, "16k", 0)])
def test_a_limit_within_the_sampling_error_gets_no_verdict(samples, limit, status):
    recording = Recording(header=["#S 1000"])
    recording.free(recording.allocate("work main", 16, weight=256))
    for _ in range(samples):
        recording.allocate("leak main", 16, weight=256)
    heapattach("check", "--max-growth", limit, recording.save(), status=status)
