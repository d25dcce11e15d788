"""Servers as their makers build them, with the allocator linked in. `./dev soak --programs DIR` says where they are."""

import os
import socket
import struct
from pathlib import Path

import pytest

from entries import changed_code
from harness import heapattach, report_json, wait_until
from services import QUIET, site, under_load

FOLDERS = [Path(path) for path in os.environ["SOAK_PROGRAMS"].split(os.pathsep) if path]
VALUE = 1000


class KeyValueStore:
    command = "setrangeCommand"

    def __init__(self, place, program):
        self.pid = place.start(program, "--port", 0, "--unixsocket", place.socket, "--save", "", **QUIET).pid
        place.await_socket()
        self.place = place

    def request(self):
        script = b"SET a 1\r\nAPPEND a 22\r\nRPUSH l x y\r\nHSET h f v\r\nGET a\r\nDEL a l h\r\nPING\r\n"
        assert self.place.exchange(script, b"PONG\r\n") == b"+OK\r\n:3\r\n:2\r\n:1\r\n$3\r\n122\r\n:3\r\n+PONG\r\n"

    def store(self, first, count):
        script = b"".join(b"SETRANGE key%d %d x\r\n" % (first + i, VALUE - 1) for i in range(count))
        assert self.place.exchange(script + b"PING\r\n", b"PONG\r\n").count(b":%d" % VALUE) == count

    def allocated(self):
        text = self.place.exchange(b"INFO memory\r\nPING\r\n", b"PONG\r\n").decode()
        return int(text.split("used_memory:")[1].split()[0])


def encode(value):
    """BSON, as far as the requests need it."""
    if isinstance(value, (dict, list)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        body = b"".join(encode(item)[0] + str(key).encode() + b"\0" + encode(item)[1] for key, item in items)
        return b"\3" if isinstance(value, dict) else b"\4", struct.pack("<i", len(body) + 5) + body + b"\0"
    if isinstance(value, str):
        return b"\2", struct.pack("<i", len(value) + 1) + value.encode() + b"\0"
    return b"\x10", struct.pack("<i", value)


class DocumentStore:
    command = "nsert"

    def __init__(self, place, program):
        self.path = str(place.folder / "mongod.sock")
        self.pid = place.start(program, "--dbpath", place.folder, "--bind_ip", self.path, "--nounixsocket",
                               "--syncdelay", 0, "--setParameter", "diagnosticDataCollectionEnabled=false", **QUIET).pid
        with socket.socket(socket.AF_UNIX) as connection:
            wait_until(lambda: connection.connect_ex(self.path) == 0)

    def ask(self, **command):
        body = bytes(5) + encode({**command, "$db": "shop"})[1]
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.path)
            connection.sendall(struct.pack("<iiii", 16 + len(body), 1, 0, 2013) + body)
            (size,) = struct.unpack("<i", connection.recv(4, socket.MSG_WAITALL))
            answer = connection.recv(size - 4, socket.MSG_WAITALL)
        assert b"\1ok\0" + struct.pack("<d", 1) in answer and b"writeErrors" not in answer, answer
        return answer

    def request(self):
        self.ask(insert="carts", documents=[{"item": "hello"}])
        assert b"hello" in self.ask(findAndModify="carts", query={"item": "hello"}, remove=1)

    def store(self, first, count):
        self.ask(insert="orders", documents=[{"_id": first + i, "text": "x" * VALUE} for i in range(count)])

    def allocated(self):
        before, _, after = self.ask(serverStatus=1).partition(b"current_allocated_bytes\0")
        return struct.unpack_from({0x10: "<i", 0x12: "<q"}[before[-1]], after)[0]


SERVERS = {"redis-server": KeyValueStore, "valkey-server": KeyValueStore, "mongod": DocumentStore}


def pytest_generate_tests(metafunc):
    programs = [folder / name for folder in FOLDERS for name in SERVERS if (folder / name).is_file()
                and (folder / name).resolve().name == name]
    metafunc.parametrize("program", programs, ids=str)


@pytest.fixture
def server(program):
    with site() as place:
        yield SERVERS[program.name](place, program)


def test_fifty_cycles_under_load_fail_no_request(server):
    with under_load(server.request) as await_request:
        for _ in range(50):
            heapattach("--force", "-o", "trace.zst", server.pid)
            await_request()
            heapattach("--detach", server.pid)
            report = report_json("trace.zst")
            assert report["complete"] and report["totals"]["allocations"] and not report["missed_frees"]
            assert not report["traces"][0]["unseen_allocator"]
    assert not changed_code(server.pid)


def test_growth_agrees_with_the_allocator_and_is_blamed_on_the_command(server):
    server.store(0, 100)
    heapattach("-o", "trace.zst", server.pid)
    before = server.allocated()
    for first in range(100, 60100, 100):
        server.store(first, 100)
    theirs = server.allocated() - before
    heapattach("--detach", server.pid)
    report = report_json("trace.zst")
    ours = report["totals"]["growth_bytes"]
    print(f"ours {ours}, the allocator's {theirs}")
    # Size classes are at most a quarter apart, and an eighth at the size of these values.
    assert 60000 * VALUE < ours and 0.875 * theirs < ours < 1.01 * theirs and not report["missed_frees"]
    assert server.command in str([frame["function"] for frame in report["stacks"][0]["frames"]])
