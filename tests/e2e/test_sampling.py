"""Recordings that can be left on: --sample, --summary and --every."""

import json
import re
from pathlib import Path

import pytest

from harness import heapattach, report_json, run, wait_until
from recording import attach, figure, leaked, order, program, record, start_service

KINDS = pytest.mark.parametrize("kind", [[], ["--summary"], ["--raw"]], ids=["profile", "summary", "raw"])


@pytest.fixture
def service(spawn):
    return start_service(spawn)


@KINDS
def test_samples_estimate_the_totals_and_are_marked_as_estimates(service, kind):
    trace = record(service, "leak 400000", "churn 1000000", "spike 64", options=["--sample", "4k", *kind])
    report = report_json(trace)
    # About 10,000 samples each, so these bounds are ten standard errors wide.
    assert figure(report, "leak_blocks") == pytest.approx(40e6, rel=0.1)
    assert figure(report, "churn_blocks", "allocations") == pytest.approx(1e6, rel=0.1)
    assert figure(report, "churn_blocks") == 0
    assert figure(report, "spike", "allocated_bytes") == 64 << 20
    assert "estimate" in heapattach("report", trace).stdout


@KINDS
@pytest.mark.parametrize("interval", ["1", "8k"])
def test_no_free_of_a_sampled_block_is_missed_across_threads_and_realloc(service, kind, interval):
    order(service, "trade 1")
    report = report_json(record(service, "trade 30000", options=["--sample", interval, *kind]))
    assert report["complete"] and report["missed_frees"] == 0
    assert figure(report, "trade_blocks", "allocations") == pytest.approx(120000, rel=0.2)
    assert figure(report, "trade_blocks") == 0


def record_phases(service, name, *options):
    trace = attach(service.pid, "-o", name, *options)
    order(service, "leak 10", "churn 100000", "spike 3", "leak 20")
    heapattach("--mark", "warm", service.pid)
    order(service, "spike 2", "leak 300", "descend 3", "churn 50")
    heapattach("--detach", service.pid)
    return trace


def figures_of(entry):
    return [entry[key] for key in ("allocations", "allocated_bytes", "temporary", "peak_bytes", "leaked_allocations",
                                   "leaked_bytes", "growth_bytes")]


def stacks_of(report):
    return sorted(json.dumps([stack["frames"], figures_of(stack)]) for stack in report["stacks"])


def test_a_summary_reads_like_the_profile_of_the_same_work(service):
    profile, summary = record_phases(service, "profile"), record_phases(service, "summary", "--summary")
    assert summary.stat().st_size * 20 < profile.stat().st_size
    for window in [], ["--since", "warm"], ["--until", "warm"]:
        expected, actual = report_json(profile, *window), report_json(summary, *window)
        assert figures_of(actual["totals"]) == figures_of(expected["totals"])
        assert stacks_of(actual) == stacks_of(expected)
    assert report_json(summary)["totals"]["peak_bytes"] == (3 << 20) + 1000
    for limit, status in ("30100", 0), ("30099", 1):
        heapattach("check", "--since", "warm", "--max-growth", limit, summary, status=status)
    assert not any(figures_of(json.loads(heapattach("diff", "--json", profile, summary).stdout)["totals"]))
    folded = [sorted(heapattach("export", "--format", "folded", "-o", "-", trace).stdout.splitlines())
              for trace in (profile, summary)]
    assert folded[0] == folded[1]
    heapattach("export", "--format", "pprof", "-o", "summary.pb.gz", summary)
    assert in_use("summary.pb.gz") == 33100


def in_use(snapshot):
    top = run("go", "tool", "pprof", "-top", "-unit=B", "-sample_index=inuse_space", "-symbolize=none", snapshot).stdout
    return int(re.search(r"(\d+)B.* leak_blocks", top)[1])


@pytest.mark.parametrize("options", [[], ["--summary", "--sample", "1"]], ids=str)
def test_snapshots_of_the_live_heap_open_in_pprof(service, options):
    trace = attach(service.pid, "--every", "20ms", "-o", "t.zst", *options)
    for total in 1000, 2000:
        order(service, "leak 10", "churn 100")
        heapattach("--mark", "leaked", service.pid)
        count = len(list(Path().glob("t.*.pb.gz")))
        snapshot = Path(f"t.{count + 2:06}.pb.gz")
        wait_until(snapshot.exists)
        assert in_use(snapshot) == total
    heapattach("--detach", service.pid)
    assert leaked(trace) == 20
    assert all(re.fullmatch(r"t\.(zst|\d{6}\.pb\.gz)", file.name) for file in Path().iterdir())


def run_sizes(pattern, count, *options):
    """Returns the closing text, and the report."""
    closing = heapattach("run", "--force", "-o", "t", *options, "--", program("sizes.c"), pattern, count).stderr
    return closing, report_json("t")


@KINDS
def test_samples_are_never_called_temporary(kind):
    totals = run_sizes("overlap", 200000, "--sample", "4k", *kind)[1]["totals"]
    assert totals["allocations"] > 100000 and totals["temporary"] == 0


@KINDS
def test_the_margin_holds_for_small_leaks_among_large_blocks(kind):
    totals = run_sizes("mix", 100000, "--sample", "16k", *kind)[1]["totals"]
    # 371 samples are expected, which makes a standard error of 5%. Three margins are more than six of those.
    for key, truth in ("leaked_bytes", 95000 * 64), ("leaked_allocations", 95000):
        assert 0.08 * truth < totals["error"][key] < 0.25 * truth
        assert abs(totals[key] - truth) < 3 * totals["error"][key]


@pytest.mark.parametrize("kind", [[], ["--summary"]], ids=str)
def test_the_closing_summary_gives_the_margins_and_the_note_of_the_report(kind):
    closing = run_sizes("mix", 100000, "--sample", "16k", *kind)[0]
    report = heapattach("report", "t").stdout
    estimates = re.findall(r"~[\d.,]+(?: \w*B)? ± [\d.,]+(?: \w*B)?", closing)
    assert len(estimates) >= 4 and all(estimate in report for estimate in estimates)
    assert "figures are estimates" in closing


def test_a_summary_without_variances_gets_a_wider_margin():
    exact = run_sizes("mix", 100000, "--sample", "16k", "--summary")[1]["totals"]
    lines = Path("t").read_text().splitlines()
    Path("t").write_text("".join(" ".join(line.split(" ")[:10 if line[:2] == "#d" else None]) + "\n" for line in lines))
    safe = report_json("t")["totals"]
    assert figures_of(safe) == figures_of(exact) and safe["error"] != exact["error"]
    assert all(safe["error"][key] >= margin for key, margin in exact["error"].items() if key != "peak_bytes")
