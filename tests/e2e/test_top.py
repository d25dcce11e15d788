"""The live view, in a real terminal: tmux, on a socket of its own."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from harness import COMMAND, TIMEOUT, compile_target, heapattach, report_json, run, wait_until


class Terminal:
    """Runs `heapattach top` under a shell that notes its pid, its status, and the terminal's modes around it."""

    def __init__(self, *arguments, environment=()):
        Path("temporary").mkdir(exist_ok=True)
        top = shlex.join(["env", f"TMPDIR={Path('temporary').resolve()}", "LC_ALL=C.UTF-8", *environment,
                          str(COMMAND), "top", *map(str, arguments)])
        self.tmux("new-session", "-d", "-x", "120", "-y", "24", "sh", "-c",
                  f"trap : INT; stty -g >modes; sh -c 'echo $$ >pid; exec \"$@\"' - {top}; status=$?; "
                  "stty -g >>modes; echo \"status $status.\"; read line")

    @staticmethod
    def tmux(*arguments, **options):
        return run("tmux", "-u", "-f", "/dev/null", "-S", "tmux", *arguments, **options).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def expect(self, pattern):
        try:
            return wait_until(lambda: re.search(pattern, self.screen(), re.MULTILINE), TIMEOUT / 2).string
        except AssertionError:
            pytest.fail(f"{pattern!r} never came:\n{self.screen()}")

    def expect_exit(self, status=0):
        screen = self.expect(rf"status {status}\.")
        before, after = Path("modes").read_text().split()
        assert before == after
        assert self.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
        return screen

    @property
    def pid(self):
        return int(Path("pid").read_text())


@pytest.fixture
def top():
    yield Terminal
    Terminal.tmux("kill-server", status=None)


@pytest.fixture
def service(spawn):
    """Each request leaks 1 KiB in audit_log."""
    target = spawn(compile_target("gated_service.c"), "leak")
    target.expect("ready")
    yield target
    heapattach("--detach", target.pid, status=None)


def serve(service, requests):
    assert service.ask(requests) == "served"


def is_recorded(service):
    return heapattach("--status", service.pid, status=(0, 3)).returncode == 0


def attached(top, service, *arguments):
    terminal = top(*arguments, service.pid)
    terminal.expect(rf"gated_service \({service.pid}\)  recording")
    serve(service, 100)
    terminal.expect(r"100 KiB +100 .* audit_log +gated_service\.c:\d+")
    return terminal


def test_it_attaches_shows_the_heap_and_detaches_on_quitting(top, service):
    terminal = attached(top, service)
    requests = 100

    def shows_rates():
        """Rates fall back to zero within seconds, so the service is kept busy."""
        nonlocal requests
        serve(service, 10)
        requests += 10
        return re.search(r"\+\d\S* K?i?B +[1-9][\d,]* +[1-9]\S* K?i?B .* audit_log", terminal.screen())

    wait_until(shows_rates)
    terminal.press("q")
    assert f"iB leaked in {requests:,} blocks" in terminal.expect_exit()
    assert not is_recorded(service)
    assert not os.listdir("temporary")
    serve(service, 1)


def test_it_shows_the_whole_warning_of_unexplained_growth(top, spawn):
    target = spawn(compile_target("recording/unseen.c"))
    target.expect("ready")
    terminal = top(target.pid)
    terminal.expect(rf"\({target.pid}\)  recording")
    assert target.ask("mapping") == "done"
    terminal.expect(r"MiB of the process's growth is unexplained(.|\n)*--mmap(.|\n)*is\s+a\s+pool")
    terminal.press("q")
    terminal.expect_exit()


def test_it_sorts_filters_opens_stacks_and_pauses(top, service):
    terminal = attached(top, service)
    terminal.expect(r"▾LIVE.*\n.*3 sites *\n.*cache_use.*\n.*audit_log.*\n.*request_begin")
    terminal.press("s")
    terminal.expect(r"▾BLOCKS.*\n.*\n.*audit_log.*\n.*cache_use")
    terminal.press("j", "Enter")
    terminal.expect(r"1 of 1 *\n +cache_use +gated_service\.c:\d+ *\n +main +gated_service\.c")
    terminal.press("Left", "/", "AUDIZ")
    terminal.expect("No stack matches")
    terminal.press("BSpace", "T", "Enter")
    assert "cache_use" not in terminal.expect("1 site matching AUDIT")

    terminal.press("p")
    terminal.expect("paused")
    serve(service, 100)
    terminal.press("m", "Enter")
    assert re.search(r"100 KiB +100 .* audit_log", terminal.expect("The mark is set"))
    terminal.press("p")
    terminal.expect(r"200 KiB +200 .* audit_log")
    terminal.press("Escape")
    terminal.expect("3 sites")


def test_marks_go_into_the_trace_that_output_keeps(top, service):
    terminal = attached(top, service, "-o", "kept.zst")
    terminal.press("m", "quite 暖", "Enter")
    terminal.expect("last mark quite 暖")
    serve(service, 7)
    terminal.press("q")
    assert "kept.zst" in terminal.expect_exit()
    report = report_json("kept.zst", "--since", "quite 暖", "--match", "audit_log")
    assert report["complete"] and report["totals"]["leaked_bytes"] == 7 * 1024


@pytest.mark.parametrize("options", [(), ("--raw",)])
def test_it_joins_a_recording_and_leaves_it_running(top, service, options):
    heapattach(*options, "-o", "running.zst", service.pid)
    serve(service, 30)
    heapattach("--mark", "\x1b[2J\x1b]0;title\x07", service.pid)
    terminal = top(service.pid)
    terminal.expect(r"30\.0 KiB +30 .* audit_log")
    terminal.expect(r"joined a recording .*last mark \\x1b\[2J\\x1b\]0;title\\x07")
    terminal.press("q")
    assert "the recording goes on" in terminal.expect_exit()
    assert is_recorded(service)


def test_it_leaves_alone_a_recording_that_replaced_its_own(top, service):
    terminal = attached(top, service)
    heapattach("--detach", service.pid)
    terminal.expect(r"\)  detached")
    heapattach("-o", "other.zst", service.pid)
    terminal.press("m", "Enter")
    terminal.expect("No mark was set")
    terminal.press("q")
    terminal.expect_exit()
    assert is_recorded(service)


def test_it_survives_resizing_and_the_target_s_exit(top, service):
    terminal = attached(top, service)
    # Nothing can be drawn in a terminal's last cell, so one of a single cell stays empty.
    for width, height, pattern in ((1, 1, ""), (2, 1, "^q"), (20, 3, "^gated_service"),
                                   (60, 10, "LIVE +GROWTH/s +TREND +SITE"), (200, 50, r"BYTES/s(.*\n){46}q detach")):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.press("End", "Enter", "NPage", "Left")
        terminal.expect(pattern)
    assert service.finish() == 0
    assert "audit_log" in terminal.expect("the process exited")
    terminal.press("q")
    terminal.expect_exit()
    assert not os.listdir("temporary")


def test_it_notices_a_recorder_that_was_killed(top, service):
    terminal = attached(top, service)
    recorder, = re.findall(r"by recorder (\d+)", heapattach("--status", service.pid).stdout)
    os.kill(int(recorder), signal.SIGKILL)
    terminal.expect("the recording was cut off")
    terminal.press("q")
    assert "incomplete" in terminal.expect_exit(4)
    serve(service, 1)


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGTERM", "SIGKILL", "hang-up"])
def test_however_it_ends_nothing_is_left_recording(top, service, ending):
    terminal = attached(top, service)
    if ending == "Ctrl-C":
        terminal.press("C-c")
    elif ending == "hang-up":
        terminal.tmux("kill-server")
    else:
        os.kill(terminal.pid, getattr(signal, ending))
    if ending in ("Ctrl-C", "SIGTERM"):
        terminal.expect_exit()
    wait_until(lambda: not is_recorded(service) and (ending == "SIGKILL" or not os.listdir("temporary")))
    serve(service, 1)


def test_it_says_why_it_cannot_start_and_attaches_to_nothing(top, service):
    assert "needs a terminal" in heapattach("top", service.pid, status=3).stderr
    assert "standard output" in heapattach("top", "-o", "-", service.pid, status=2).stderr
    assert "terminal of type 'dumb'" in top(service.pid, environment=["TERM=dumb"]).expect_exit(3)
    assert not is_recorded(service)


def test_a_process_that_is_gone_is_an_error(top, service):
    service.finish()
    assert f"cannot attach to {service.pid}" in top(service.pid).expect_exit(3)
    assert not os.listdir("temporary")
