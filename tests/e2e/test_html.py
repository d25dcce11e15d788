"""The HTML report, in a real browser, against the figures of --json."""

import json
import random
import re
from pathlib import Path

import pytest
from selenium.webdriver.common.keys import Keys

from browser import Page, start_chromium
from harness import ROOT, compile_target, heapattach, report_json, run, wait_until
from tracegen import Recording, foreign_trace, small_recording

METRICS = ("leaked_bytes", "growth_bytes", "peak_bytes", "allocations", "allocated_bytes", "temporary")
BUT_PEAK = tuple(metric for metric in METRICS if metric != "peak_bytes")


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    driver = start_chromium(tmp_path_factory.mktemp("chromium"))
    yield driver
    driver.quit()


@pytest.fixture
def show(chromium):
    """show(command, *arguments) writes a page and opens it. Each must leave the console and the network alone."""
    pages = []

    def open_page(command, *arguments):
        if pages:
            pages[-1].check_quiet()
        heapattach(command, "--html", f"page{len(pages)}.html", *arguments)
        pages.append(Page(chromium, f"page{len(pages)}.html"))
        return pages[-1]

    yield open_page
    if pages:
        pages[-1].check_quiet()


def pick(entry, metrics=METRICS):
    return {metric: entry[metric] for metric in metrics}


def check_figures(page, trace, *options, metrics=METRICS):
    """The totals, the flame graph's root and every site are those of --json."""
    report = report_json(trace, "--group-by", "function", *options)
    assert page.totals() == pick(report["totals"])
    assert page.cells()[0] == ("All", report["totals"]["leaked_bytes"])
    while page.each("#more-sites"):
        page.click("#more-sites")

    def listed(rows):
        return sorted((name, *pick(row, metrics).values()) for name, row in rows if any(pick(row, metrics).values()))

    assert listed(page.rows()) == listed((group["name"], group) for group in report["groups"])
    return report


def explore(page, trace, function):
    """Searches for a function, zooms in on it, and drags ranges."""
    report = check_figures(page, trace)
    holders = [stack for stack in report["stacks"]
               if any(function in (frame["function"] or "") for frame in stack["frames"])]
    leaked = sum(stack["leaked_bytes"] for stack in holders)
    assert 0 < leaked < report["totals"]["leaked_bytes"]

    page.press("/", function)
    assert sum(row["leaked_bytes"] for _, row in page.rows()) == leaked
    (name, value), = page.cells(".cell.match")
    assert function in name and value == leaked
    page.click(".cell.match")
    assert page.cells(".cell:not(.ancestor)")[0] == (name, leaked)
    assert page.find(".cell.match").size["width"] == page.find(".cell").size["width"]
    page.press(Keys.ESCAPE, Keys.ESCAPE)
    assert not page.each(".ancestor, .match")

    ranges = [check_figures(page, trace, *page.drag(*ends), metrics=BUT_PEAK) for ends in ((0.2, 0.5), (0.6, 1))]
    assert sum(one["totals"]["allocations"] for one in ranges) <= report["totals"]["allocations"]
    page.click("#range")
    assert page.totals() == pick(report["totals"])


def test_redis_under_load(show, spawn):
    server = spawn("redis-server", "--port", "0", "--unixsocket", "socket", "--save", "", "--logfile", "log")
    wait_until(lambda: run("redis-cli", "-s", "socket", "ping", status=None).stdout == "PONG\n")
    heapattach("-o", "redis.zst", server.pid)
    for _ in range(8):
        run("redis-benchmark", "-s", "socket", "-n", "1000", "-c", "4", "-r", "5000", "-t", "set,lpush,lpop,sadd")
    heapattach("--detach", server.pid)
    page = show("report", "redis.zst")
    assert page.text("h1") == "redis-server Complete"
    explore(page, "redis.zst", "saddCommand")


def test_a_cpp_program(show, spawn):
    target = spawn(compile_target("library_index.cpp"))
    target.expect("ready")
    heapattach("-o", "index.zst", target.pid)
    assert target.ask(2000) == "shelved"
    heapattach("--mark", "half", target.pid)
    assert target.ask(2000) == "shelved"
    heapattach("--detach", target.pid)
    page = show("report", "index.zst")
    assert page.text(".mark text") == "half"
    explore(page, "index.zst", "remember")

    page.hover(".cell[data-name='library::remember']")
    source = (ROOT / "tests/targets/library_index.cpp").read_text().split("\n")
    line, = re.findall(r"library_index\.cpp:(\d+)", page.text("#tooltip"))
    assert "make_unique" in source[int(line) - 1]


def random_recording(seed):
    generator, recording, live = random.Random(seed), Recording(), []
    stacks = [f"{site} {caller} main" for site in "abcde" for caller in ("serve", "hidden")]
    for step in range(3000):
        if live and generator.random() < 0.45:
            recording.free(live.pop(generator.choice((-1, generator.randrange(len(live))))))
        else:
            live.append(recording.allocate(generator.choice(stacks), generator.randrange(1, 5000),
                                           thread=generator.choice("xy")))
        if generator.random() < 0.3:
            recording.tick(generator.choice((10, 10, 70)))
        if step == 500:
            recording.mark("warm")
    return recording


@pytest.mark.parametrize("kind, options", [
    ("profile", ()), ("summary", ("--thread", "x")), ("heaptrack", ()), ("profile", ("--suppressions", "known"))])
def test_a_range_has_the_figures_of_since_and_until(show, kind, options):
    Path("known").write_text("leak:hidden\n")
    trace = random_recording(kind).save(kind=kind)
    page = show("report", *options, trace)
    check_figures(page, trace, *options)
    for start, end in ((0.2, 0.3), (0.6, 1)):
        check_figures(page, trace, *options, *page.drag(start, end), metrics=BUT_PEAK)


def test_a_range_inside_a_window_keeps_the_recording_s_times(show):
    trace = random_recording(1).save()
    page = show("report", "--since", "warm", trace)
    check_figures(page, trace, "--since", "warm")
    check_figures(page, trace, *page.drag(0.3, 0.8), metrics=BUT_PEAK)


def test_the_top_names_what_keeps_rising_and_leads_to_its_stack(show):
    recording = Recording()
    recording.allocate("load main", 1 << 20)
    for _ in range(200):
        recording.allocate("xmalloc audit serve main", 1000)
        recording.tick(100)
    page = show("report", recording.save())
    assert page.each(".suspect.rising .name") == ["audit"]
    assert page.each(".suspect:not(.rising) .name") == ["load"]
    assert page.each("#legend button") == ["load", "audit"]
    page.click(".suspect.rising")
    assert page.each("tr.stack .name") == ["audit", "serve", "main"]
    page.click("tr.stack button")
    assert page.each("tr.stack .name") == ["xmalloc", "audit", "serve", "main"]


def test_everything_works_from_the_keyboard(show):
    trace = random_recording(2).save()
    page = show("report", trace)

    def tab_to(identifier):
        for _ in range(30):
            page.press(Keys.TAB)
            if page.each(":focus", "node.id") == [identifier]:
                return
        pytest.fail(f"Tab does not reach {identifier}")

    tab_to("timeline")
    page.press(Keys.PAGE_DOWN, Keys.ARROW_RIGHT)
    assert page.totals() == pick(report_json(trace, *page.range_options())["totals"])
    page.press(Keys.ESCAPE, "4")
    assert page.cells()[0] == ("All", report_json(trace)["totals"]["allocations"])
    tab_to("flame")
    page.press(Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ARROW_RIGHT, Keys.ENTER)
    assert [name for name, _ in page.cells(".ancestor")] == ["All", "main"]
    page.press("i")
    assert sorted(name for name, _ in page.cells()[1:6]) == list("abcde")
    tab_to("sort-Site")
    page.press(Keys.ENTER)
    assert [name for name, _ in page.rows()] == list("abcde")
    tab_to("sort-Temporary")
    for is_descending in (True, False):
        page.press(Keys.ENTER)
        counts = [row["temporary"] for _, row in page.rows()]
        assert counts == sorted(counts, reverse=is_descending)
    page.press(Keys.TAB, Keys.ENTER)
    assert len(page.rows("tr.stack")) == 2

    light = page.each("body", "getComputedStyle(node).backgroundColor")
    page.press("t")
    assert page.each("body", "getComputedStyle(node).backgroundColor") != light


def test_sizes_lifetimes_and_threads_are_listed(show):
    page = show("report", small_recording().save())
    cells = "[...node.children].map(cell => cell.textContent)"
    assert page.each("#sizes tbody tr", cells) == [["128 B", "3", "300 B"], ["512 B", "3", "1.46 KiB"],
                                                   ["1 KiB", "1", "1000 B"]]
    assert page.each("#lifetimes tbody tr", cells) == [["an instant", "3"]]
    assert page.each("#threads tbody tr", cells) == [["worker", "6", "1.76 KiB", "300 B"],
                                                     ["main", "1", "1000 B", "1000 B"]]


def test_a_diff_is_coloured_by_change(show):
    before, after = small_recording(), small_recording(line_shift=7)
    before.allocate("old main", 700)
    after.allocate("keep serve main", 900)
    after.allocate("fresh main", 400)
    traces = before.save("before"), after.save("after")
    page = show("diff", *traces)
    expected = json.loads(heapattach("diff", "--json", "--group-by", "function", *traces).stdout)
    assert page.totals() == pick(expected["totals"])
    assert dict(page.rows()) == {group["name"]: pick(group) for group in expected["groups"]}
    assert dict(page.cells(".cell.more")) == {"All": 600, "main": 600, "serve": 900, "keep": 900, "fresh": 400}
    assert page.cells(".cell.less") == [("old", -700)]
    assert page.cells(".cell.neutral") == [("start", 0)]
    assert page.each("tr.site .badge") == ["gone", "new"]


def test_an_incomplete_or_empty_trace_never_reads_as_no_leaks(show):
    page = show("report", small_recording().save(end=None))
    assert page.text("#state") == "Incomplete"
    assert "cut off" in page.text("#warnings .bad")
    page = show("report", Recording().save())
    assert page.text("#state") == "Read the warnings"
    assert "no allocation was recorded" in page.text("#warnings .bad")
    assert page.text("#suspects") == "What was recorded has nothing to list."


def test_several_traces_add_up(show):
    traces = random_recording(3).save("one"), small_recording().save("two", "summary")
    page = show("report", *traces)
    check_figures(page, traces[0], traces[1])
    expected = report_json(*traces, *page.drag(0.4, 0.9))["totals"]
    assert pick(page.totals(), BUT_PEAK) == pick(expected, BUT_PEAK)


@pytest.mark.parametrize("text", ["</script><img src=x onerror=alert`1`>", "<!--<script>", "\"'&amp;\\", "__proto__"])
def test_names_and_labels_stay_text(show, text):
    recording = Recording(command=text)
    recording.tick()
    recording.allocate((text, "a\x1b\u202eb".encode() + b"\xff", "main"), 100, thread=text)
    recording.mark(text)
    recording.tick()
    page = show("report", "--no-fold", recording.save(text.replace("/", "")))
    page.click("tr.site")
    page.hover(".cell:last-child")
    for selector in ("#recordings code", "tr.site .name", ".own .name", ".suspect .name", "#threads td:first-child",
                     "#tooltip .name", "#legend button"):
        assert page.text(selector) == text, selector
    assert page.text(".mark text").startswith(text[:24])
    assert page.cells()[2][0] == r"a\x1b\xe2\x80\xaeb\xff"
    assert not page.each("img")


def test_the_page_may_not_use_the_network(show):
    page = show("report", small_recording().save())
    policy, = page.each("meta[http-equiv=Content-Security-Policy]", "node.content")
    sources = dict(rule.split(maxsplit=1) for rule in policy.split(";"))
    assert sources["default-src"] == sources["form-action"] == "'none'"
    assert set(sources.values()) <= {"'none'", "'unsafe-inline'", "data:"}


def test_the_browser_understands_every_style(show):
    page = show("report", small_recording().save())
    sheet = re.sub(r"/\*.*?\*/|!important", "", (ROOT / "attach/html/page/page.css").read_text(), flags=re.DOTALL)
    declarations = re.findall(r"([\w-]+): ([^;{}]+);", sheet)
    assert len(declarations) == sheet.count(";")
    assert page.driver.execute_script("return arguments[0].filter(one => !CSS.supports(...one))", declarations) == []
    assert set(re.findall(r"var\((--[\w-]+)", sheet)) - {name for name, _ in declarations} == {"--hue", "--share"}


@pytest.mark.parametrize("site_count", [300, 100_000])
def test_100000_stacks_make_a_small_page_that_still_adds_up(show, site_count):
    generator, recording, live = random.Random(site_count), Recording(), []
    for number in range(100_000):
        callers = [f"service::layer{depth}::handle_request_{number // 5 ** depth % 5}" for depth in range(8)]
        live.append(recording.allocate((f"service::make_object_{number % site_count}", *callers, "main"),
                                       generator.randrange(1, 1 << generator.randrange(4, 20))))
        if number % 3 == 0:
            recording.free(live.pop(-generator.randrange(min(len(live), 5000)) - 1))
        if number % 100 == 0:
            recording.tick()
    trace = recording.save()
    page = show("report", trace)
    assert Path("page0.html").stat().st_size <= 5_000_000
    assert 0 < page.busy_seconds() < 2
    assert "of 100,000 stacks are summed" in page.text("#sites-hint")
    assert dict(page.cells())["(smaller stacks)"] > 0

    def check_sums(*options):
        report = report_json(trace, "--top", "5", "--by", "leaked", "--group-by", "function", *options)
        assert page.totals() == pick(report["totals"])
        rows = page.rows("tr.site, tr.remainder")
        for metric in BUT_PEAK:
            assert sum(row[metric] for _, row in rows) == report["totals"][metric]
        assert [(name, pick(row, BUT_PEAK)) for name, row in rows[:5]] == [
            (group["name"], pick(group, BUT_PEAK)) for group in report["groups"]]

    check_sums()
    check_sums(*page.drag(0.3, 0.7))


def test_with_too_many_lifetimes_a_range_says_what_it_counts_as_leaked(show):
    generator, recording = random.Random(4), Recording()
    doomed = [[] for _ in range(120)]
    for tick, blocks in enumerate(doomed):
        for _ in range(1500):
            block = recording.allocate(f"site{generator.randrange(200)} main", generator.randrange(1 << 35))
            generator.choice(doomed[tick:] + [[]]).append(block)
        for block in blocks:
            recording.free(block)
        recording.tick()
    trace = recording.save()
    page = show("report", trace)
    assert Path("page0.html").stat().st_size <= 5_000_000
    _, since, _, until = page.drag(0.3, 0.6)
    longer, shorter = (report_json(trace, "--top", "1", "--since", time)["totals"] for time in (since, until))
    assert page.totals()["leaked_bytes"] == longer["leaked_bytes"] - shorter["leaked_bytes"]
    assert "never freed" in page.text(".total[data-metric=leaked_bytes]")


def test_countless_threads_and_marks_keep_the_page_small(show):
    recording = Recording()
    for number in range(20_000):
        recording.allocate("keep main", 10, thread=f"worker {number}")
        recording.tick()
        recording.mark(f"request {number} " + "x" * 200)
    recording.allocate("keep main", 5, thread="worker 777")
    page = show("report", recording.save())
    assert Path("page0.html").stat().st_size < 1_000_000
    rows = page.each("#threads tbody tr", "[...node.children].map(cell => cell.textContent)")
    assert rows[:2] == [["(19,900 others)", "19,900", "194 KiB", "194 KiB"], ["worker 777", "2", "15 B", "15 B"]]
    assert "1,000 of 20,000 marks" in page.text("#timeline-hint")


def test_estimates_are_marked_as_such(show):
    recording = Recording(header=["#S 1000"])
    recording.allocate("keep main", 100, weight=41)
    page = show("report", recording.save())
    assert "estimates" in page.text("#warnings")
    assert re.match(r"Leaked \(± .*\)~4.00 KiB", page.text(".total"))


def test_the_margins_of_sums_are_those_of_the_text(show):
    def sampled(path, stacks):
        recording = Recording(header=["#S 1000"])
        for number in range(stacks):
            recording.allocate(f"keep c{number} main", 100, weight=41)
        return recording.save(path)

    def margin(*arguments):
        return re.search(r"^Leaked .*(± \S+ \w+)", heapattach(*arguments).stdout, re.MULTILINE)[1]

    few, many = sampled("few", 1), sampled("many", 30)
    assert margin("report", many) in show("report", many).each("tr.site td[data-metric=leaked_bytes]", "node.title")[0]
    page = show("diff", few, many)
    assert margin("diff", few, many) in page.each(".total")[0]
    assert margin("diff", few, many) in page.each("tr.site td[data-metric=leaked_bytes]", "node.title")[0]


def test_unexplained_growth_is_warned_of_and_never_reads_as_no_leak(show):
    recording = Recording(header=["R 100", "#R 100000"])
    for step in range(1, 30):
        recording.free(recording.allocate("parse main", 100))
        recording.line(f"#R {step << 21:x}")
        recording.tick(100)
    [warning] = report_json(recording.save())["warnings"]
    page = show("report", "trace")
    assert "unexplained" in warning and page.text("#warnings .bad") == warning
    assert "leak" not in page.text("#suspects")


@pytest.mark.parametrize("kind", ["profile", "summary"])
def test_the_sizes_of_a_summary_are_said_to_be_means(show, kind):
    trace = small_recording().save(kind=kind)
    assert report_json(trace)["sizes_are_means"] == (kind == "summary")
    for text in show("report", trace).text("#sizes"), heapattach("report", "--histogram", trace).stdout:
        assert ("mean size" in text) == (kind == "summary")


def test_a_large_heaptrack_trace(show):
    trace = foreign_trace("qt-app.zst")
    assert show("report", trace).totals() == pick(report_json(trace, "--top", "1")["totals"])


def test_a_page_never_replaces_a_trace_and_can_go_to_standard_output():
    trace = small_recording().save()
    original = Path(trace).read_bytes()
    assert "it is also an input" in heapattach("report", "--html", trace, trace, status=3).stderr
    assert Path(trace).read_bytes() == original
    assert "No such file" in heapattach("report", "--html", "absent/page.html", trace, status=3).stderr
    assert "No space left" in heapattach("report", "--html", "/dev/full", trace, status=3).stderr
    assert heapattach("report", "--html", "-", trace).stdout.endswith("</html>\n")
