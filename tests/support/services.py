"""Real services under load. Each starter gives the process to record, and a request that checks its own answer."""

import concurrent.futures
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

from borrowing import AS_NOBODY, IS_ROOT, public_folder
from harness import TARGETS, TIMEOUT, Target, compile_target, heapattach, report_json, run, wait_until
from recording import attach, has_channel, paths

UNPRIVILEGED = AS_NOBODY if IS_ROOT else []
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Site:
    """A folder for a service's files, and the servers that are stopped before it goes."""

    def __init__(self, stack):
        self.stack = stack
        self.folder = stack.enter_context(public_folder())
        self.socket = self.folder / "socket"

    def start(self, *command, ending=signal.SIGKILL, **options):
        server = self.stack.enter_context(Target(*command, cwd=self.folder, **options))
        self.stack.callback(lambda: (server.process.send_signal(ending), server.wait()))
        return server

    def exchange(self, request, end):
        """Sends a request on a connection of its own, and returns the answer up to `end`."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT)
            connection.connect(str(self.socket))
            connection.sendall(request)
            answer = b""
            while not answer.endswith(end):
                chunk = connection.recv(65536)
                assert chunk, f"the answer ended after {answer!r}"
                answer += chunk
            return answer

    def await_socket(self):
        with socket.socket(socket.AF_UNIX) as connection:
            wait_until(lambda: connection.connect_ex(str(self.socket)) == 0)


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def echoing(process):
    def request():
        assert process.ask("hello") == "hello"
    return process.pid, request


def redis(site):
    server = site.start("redis-server", "--port", "0", "--unixsocket", site.socket, "--save", "", **QUIET)
    site.await_socket()

    def request():
        result = run("redis-benchmark", "-s", site.socket, "-n", 300, "-c", 4, "-r", 1000000, "-t", "set,get", "--csv")
        assert '"SET"' in result.stdout and '"GET"' in result.stdout and result.stderr == ""
    return server.pid, request


def python(site):
    script = "import sys\nfor line in sys.stdin: bytearray(2000); print(line, end='', flush=True)"
    return echoing(site.start("/usr/bin/python3", "-c", script))


def node(site):
    script = "process.stdin.on('data', line => { Buffer.alloc(20000); process.stdout.write(line); })"
    return echoing(site.start("node", "-e", script))


def java(site):
    return echoing(site.start("java", "-XX:-UsePerfData", "-Xmx64m", TARGETS / "recording" / "Echo.java"))


def ripgrep(site):
    """It searches one file for each request. They are named pipes, so it waits for them."""
    for name in "ab":
        os.mkfifo(site.folder / name)
    pipes = itertools.cycle("ab")
    search = site.start("rg", "--no-config", "--line-buffered", "-j1", "--json", "hello", *"ab" * 20000)

    def request():
        time.sleep(0.005)  # So that its files last.
        (site.folder / next(pipes)).write_text("hello\n")
        while '"type":"end"' not in search.read_line():
            pass
    return search.pid, request


def memcached(site):
    server = site.start(*UNPRIVILEGED, "memcached", "-s", site.socket, "-t", 2, "-m", 64, **QUIET)
    site.await_socket()

    def request():
        answer = site.exchange(b"set k 0 0 5\r\nhello\r\nget k\r\nstats items\r\nversion\r\nmn\r\n", b"MN\r\n")
        assert answer.startswith(b"STORED\r\nVALUE k 0 5\r\nhello\r\n")
    return server.pid, request


def nginx_master(site, workers):
    folders = "".join(f"{kind}_temp_path {site.folder}/{kind};" for kind in
                      ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (site.folder / "conf").write_text(f"""daemon off; pid pid; error_log log; worker_processes {workers}; events {{}}
        http {{ access_log off; {folders} server {{ listen unix:{site.socket}; return 200 hello; }} }}""")
    master = site.start("/usr/sbin/nginx", "-p", site.folder, "-c", "conf", "-e", "log", ending=signal.SIGTERM)
    wait_until(lambda: len(children_of(master.pid)) == workers)

    def request():
        assert site.exchange(b"GET / HTTP/1.0\r\n\r\n", b"hello").startswith(b"HTTP/1.1 200")
    return master.pid, request


def nginx(site):
    master, request = nginx_master(site, 1)
    return children_of(master)[0], request


def postgres_master(site):
    """Gives the server's pid, and the command of a client."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    run(*UNPRIVILEGED, programs / "initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "test", "data",
        cwd=site.folder)
    server = site.start(*UNPRIVILEGED, programs / "postgres", "-D", "data", "-k", site.folder, "-h", "", "-F",
                        ending=signal.SIGQUIT, **QUIET)
    client = [programs / "psql", "-XAt", "-v", "ON_ERROR_STOP=1", "-h", site.folder, "-U", "test", "postgres"]
    wait_until(lambda: run(*client, "-c", "select 1", status=None).returncode == 0)
    return server.pid, client


QUERY = "select count(distinct md5(n::text)) from generate_series(1, 2000) n;"


def postgres(site):
    session = site.start(*postgres_master(site)[1])

    def request():
        assert session.ask(QUERY) == "2000"
    return int(session.ask("select pg_backend_pid();")), request


# With a part of a function's name that some stack must hold. Debian strips the others' own symbols.
SERVICES = {"redis": (redis, "setCommand"), "python": (python, "PyEval_EvalCode"), "node": (node, "node::"),
            "java": (java, "Java_java_util_zip_Deflater_init"), "ripgrep": (ripgrep, "__libc_start_main"),
            "memcached": (memcached, "event_base_loop"), "nginx": (nginx, "ngx_event_accept"),
            "postgres": (postgres, "PostgresMain")}


@contextlib.contextmanager
def site():
    with contextlib.ExitStack() as stack:
        yield Site(stack)


@contextlib.contextmanager
def under_load(request):
    """Makes requests without a pause. Gives a function that returns once a whole further one has been served."""
    is_over = threading.Event()
    served = []

    def load():
        while not is_over.is_set():
            served.append(request())

    def await_request():
        count = len(served)
        wait_until(lambda: len(served) > count + 1 or (client.done() and client.result()))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        client = pool.submit(load)
        try:
            await_request()
            yield await_request
        finally:
            is_over.set()
        client.result()


def survives_cycles(name, count):
    start, function = SERVICES[name]
    with site() as place:
        pid, request = start(place)
        with under_load(request) as await_request:
            assert name != "nginx" or not IS_ROOT or os.stat(f"/proc/{pid}").st_uid != 0
            for _ in range(count):
                trace = attach(pid, "--force", "-o", "cycle.zst")
                await_request()
                heapattach("--detach", pid)
                assert not has_channel(pid)
                report = report_json(trace)
                assert report["complete"] and report["end_reason"] == "detached"
                assert any(function in (frame["function"] or "") for stack in report["stacks"]
                           for frame in stack["frames"])
            await_request()


def redis_under_load(site):
    pid, _ = redis(site)

    def load():
        run("redis-benchmark", "-s", site.socket, "-n", 20000, "-c", 20, "-P", 8, "-r", 1000, "-d", 200, "-t",
            "set,get,incr,lpush,lpop,hset", "--csv")
    return pid, load


def repeated(start, times):
    def start_repeating(site):
        pid, request = start(site)
        return pid, lambda: [request() for _ in range(times)]
    return start_repeating


def cpp_service(site):
    server = site.start(compile_target("session_store.cpp"))
    server.expect("ready")
    return server.pid, lambda: server.ask(20000)


# Each gives the process to record and a load, after which a sound service holds no more than before it.
SOUND_SERVICES = {"redis": (redis_under_load, []), "nginx-worker": (repeated(nginx, 1000), []),
                  "nginx": (repeated(lambda site: nginx_master(site, 2), 1000), ["--children"]),
                  "postgres": (repeated(postgres, 30), []), "c++": (cpp_service, [])}


def passes_the_gate(name):
    """Follows the manual's recipe on a service that has just started."""
    start, options = SOUND_SERVICES[name]
    with site() as place:
        pid, load = start(place)
        heapattach("--force", "-o", "api.zst", *options, pid)
        load()
        heapattach("--mark", "warm", pid)
        load()
        load()
        traces = paths(heapattach("--detach", pid))
        verdict = heapattach("check", "--json", "--since", "warm", "--max-growth", "1M", *traces, status=None).stdout
        assert json.loads(verdict)["passed"], verdict
        return json.loads(verdict)["rss"]
