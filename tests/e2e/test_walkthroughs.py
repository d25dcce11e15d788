"""The manual's walk-throughs, run on live services. HEAPATTACH_ROUNDS repeats those that gate CI."""

import os
import re
from pathlib import Path

import pytest

from harness import BUILD, ROOT, compile_target, report_json, run, wait_until
from tracegen import by_function

rounds = pytest.mark.parametrize("_round", range(int(os.environ.get("HEAPATTACH_ROUNDS", "1"))))


def examples(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def shell(script, pid, **options):
    environment = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "pid": str(pid)}
    return run("bash", "-ec", script, env=environment, **options)


def write_script(name, command):
    Path(name).write_text(f"#!/bin/sh\n{command}\n")
    Path(name).chmod(0o755)


def start_service(spawn, leaks):
    """Also writes the scripts that load it, which talk to it through its own pipes."""
    service = spawn(compile_target("gated_service.c"), *["leak"] * leaks)
    service.expect("ready")
    pipes = [f"/proc/{os.getpid()}/fd/{pipe.fileno()}" for pipe in (service.process.stdin, service.process.stdout)]
    for name, requests in (("warm-up", 600), ("load-test", 3000)):
        write_script(name, f"echo {requests} >{pipes[0]} && read -r answer <{pipes[1]}")
    return service


def test_finding_a_leak_classes_each_stack_rightly(spawn):
    service = start_service(spawn, leaks=True)
    script = "".join(examples("find-a-leak.md"))
    assert "sleep 60" in script
    shown = shell(script.replace("sleep 60", "./load-test"), service.pid).stdout
    assert re.search(r"Keeps rising\n.*\n +audit_log +targets/gated_service.c:\d+\n", shown)
    trends = {name: entry["trend"] for name, entry in by_function(report_json("api.zst")).items()}
    assert trends.items() >= {"audit_log": "rising", "cache_use": "levelled", "request_begin": "in_flight"}.items()


@rounds
@pytest.mark.parametrize("leaks", [True, False])
def test_the_gate_fails_only_with_the_leak(spawn, leaks, _round):
    gate, *others = examples("gate-ci.md")
    verdict = shell(gate, start_service(spawn, leaks).pid, status=int(leaks)).stdout
    assert ("audit_log" in verdict) == leaks
    if not leaks:
        shell("cp api.zst main.zst\n" + "".join(others), 0)
        assert Path("heap.xml").exists()


@rounds
@pytest.mark.parametrize("bounded", [False, True])
def test_the_gate_fails_redis_only_without_maxmemory(spawn, bounded, _round):
    limit = ["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"] * bounded
    redis = spawn("redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", "", "--logfile", "redis.log",
                  *limit)
    wait_until(lambda: run("redis-cli", "-s", "redis.sock", "ping", status=None).stdout == "PONG\n")
    load = "redis-benchmark -s redis.sock -q -t set -c 4 -P 8 -r 100000000 -d 200 -n 30000"
    for name in ("warm-up", "load-test"):
        write_script(name, f"{load} >/dev/null")
    shell(examples("gate-ci.md")[0], redis.pid, status=0 if bounded else 1)
