"""Growth classes: leaks, caches and requests in flight, in many shapes."""

import collections
import random

import pytest

from harness import heapattach, report_json
from tracegen import Recording, by_function

CLASSES = {"leak": "rising", "slow_leak": "rising", "late_leak": "rising", "leak_among_garbage": "rising",
           "cache": "levelled", "random_cache": "levelled", "table": "levelled", "lazy_table": "levelled",
           "request": "in_flight", "garbage": "in_flight"}


def busy_service(seed, ticks, idle_ticks=0):
    generator = random.Random(seed)
    recording = Recording()
    cache, requests, slots, garbage = collections.deque(), collections.deque(), {}, []
    recording.allocate("table main", 1 << 20)
    for tick in range(ticks):
        for _ in range(generator.randint(2, 8)):
            recording.allocate("leak main", 64)
            cache.append(recording.allocate("cache main", generator.randint(100, 4000)))
            if len(cache) > ticks:
                recording.free(cache.popleft())
            slot = generator.randrange(ticks // 2)
            if slot in slots:
                recording.free(slots[slot])
            slots[slot] = recording.allocate("random_cache main", generator.randint(100, 4000))
            requests.append(recording.allocate("request main", generator.randint(100, 9000)))
            while len(requests) > generator.randint(1, 6):
                recording.free(requests.popleft())
        garbage += [recording.allocate("garbage main", 500), recording.allocate("leak_among_garbage main", 500)]
        for _ in range(2):
            recording.allocate("leak_among_garbage main", 50)
        if tick % (ticks // 12) == 1:
            while garbage:
                recording.free(garbage.pop())
        if tick % (ticks // 7) == 0:
            recording.allocate("slow_leak main", 10)
        if tick > ticks * 0.7:
            recording.allocate("late_leak main", 10)
        if tick == ticks // 2:
            recording.mark("warm")
            recording.allocate("lazy_table main", 1 << 16)
        recording.tick()
    recording.tick(idle_ticks * 10)
    return recording


@pytest.mark.parametrize("ticks, idle_ticks", [(100, 0), (300, 0), (300, 200), (1000, 0)])
def test_each_stack_gets_its_class(ticks, idle_ticks):
    for seed in range(4):
        stacks = by_function(report_json(busy_service(seed, ticks, idle_ticks).save()))
        assert {name: entry["trend"] for name, entry in stacks.items()} == CLASSES, f"seed {seed}"
        assert stacks["leak"]["rate_bytes_per_second"] == pytest.approx(5 * 64 * 100, rel=0.3)


def test_a_full_cache_that_turns_over_is_not_rising():
    for seed in range(20):
        stacks = by_function(report_json(busy_service(seed, 200).save(), "--since", "warm"))
        assert all(stacks[name]["trend"] == CLASSES[name] for name in ("leak", "cache", "random_cache")), f"seed {seed}"


def test_the_default_report_leads_with_what_rises():
    trace = busy_service(0, 300).save()
    rising, others = heapattach("report", trace).stdout.split("Keeps rising\n")[1].split("Not freed, but not rising\n")
    assert rising.splitlines()[1].split()[0] == "leak" and others.splitlines()[1].split()[0] in ("cache", "table")
    assert report_json(trace)["stacks"][0]["trend"] == "rising"
    assert report_json(trace, "--by", "leaked")["stacks"][0]["trend"] == "levelled"


def test_among_many_stacks_that_churn_none_rises_by_chance():
    generator, recording, slots = random.Random(1), Recording(), {}
    for _ in range(60):
        for _ in range(2000):
            slot = generator.randrange(6000)
            if slot in slots:
                recording.free(slots[slot])
            slots[slot] = recording.allocate(f"f{generator.randrange(400)} main", generator.randint(1, 1000))
        recording.tick()
    assert report_json(recording.save(), "--since", "200ms")["totals"]["trend"] == "levelled"


def test_a_buffer_that_keeps_doubling_is_rising():
    recording = Recording()
    block = recording.allocate("append main", 16)
    for tick in range(900):
        recording.free(recording.allocate("work main", 1))
        if tick * 16 >= block.size:
            recording.free(block)
            block = recording.allocate("append main", block.size * 2)
        recording.tick()
    assert by_function(report_json(recording.save()))["append"]["trend"] == "rising"


def test_a_moment_is_too_short_to_tell():
    recording = Recording()
    recording.allocate("leak main", 1)
    recording.tick()
    assert report_json(recording.save())["stacks"][0]["trend"] == "unknown"
