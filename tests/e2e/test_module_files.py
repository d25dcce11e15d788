"""Names while a target's files are traps, are changed under us, or are loaded over and over."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import TARGETS, compile_target, heapattach, report_json, run
from recording import INTERPRETER, figure

LEAKER = TARGETS / "symbols" / "leaker.c"
LONG_ENOUGH = 20


def build(*flags):
    """Builds app/leaker from a folder of its own, which then holds any .dwo file."""
    Path("objects").mkdir(exist_ok=True)
    Path("app").mkdir(exist_ok=True)
    run("gcc", "-O2", "-g", *flags, "-c", LEAKER, cwd="objects")
    run("gcc", *flags, "objects/leaker.o", "-o", "app/leaker")
    return Path("app/leaker").resolve()


def start(spawn, program, *options):
    process = spawn(program)
    process.expect("ready")
    heapattach(*options, "-o", "trace", process.pid)
    return process


def finish(process, line):
    assert process.ask(line) == "done"
    heapattach("--detach", process.pid, timeout=LONG_ENOUGH)


def functions_of(size, *options):
    """The two innermost functions of the stack that leaked this much, and the report's warnings."""
    report = report_json("trace", "--no-fold", *options)
    [stack] = [stack for stack in report["stacks"] if stack["leaked_bytes"] == size]
    return [frame["function"] for frame in stack["frames"][:2]], " ".join(map(str, report["warnings"]))


@pytest.fixture
def make_fifo():
    """Whatever came to wait on a FIFO is let go when the test ends."""
    paths = []

    def make(path):
        os.mkfifo(path)
        paths.append(Path(path).resolve())

    yield make
    for path in paths:
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        path.unlink()
        os.close(descriptor)


@pytest.mark.parametrize("options", [(), ("--raw",)])
@pytest.mark.parametrize("trap", ["leaker.dwo", "leaker.dwp"])
def test_a_fifo_beside_the_program_blocks_nothing(spawn, make_fifo, options, trap):
    program = build("-gsplit-dwarf")
    make_fifo(program.with_name(trap))
    finish(start(spawn, program, *options), "first")
    heapattach("report", "trace", timeout=LONG_ENOUGH)
    assert functions_of(100) == (["inlined", "first"], "")


@pytest.mark.parametrize("version", [4, 5])
def test_a_fifo_at_the_absolute_path_of_a_split_unit_blocks_nothing(spawn, make_fifo, version):
    run("gcc", "-O2", f"-gdwarf-{version}", "-gsplit-dwarf", "-c", LEAKER, "-o", Path("leaker.o").resolve())
    run("gcc", "leaker.o", "-o", "leaker")
    os.unlink("leaker.dwo")
    make_fifo("leaker.dwo")
    finish(start(spawn, "./leaker"), "first")
    functions, warnings = functions_of(100)
    assert functions == ["first", "main"] and ".dwo file" in warnings


def test_a_split_unit_is_looked_for_only_under_the_sysroot(spawn):
    program = build("-gsplit-dwarf")
    finish(start(spawn, program, "--raw"), "first")
    for path in program, Path("objects/leaker.dwo").resolve():
        Path(f"root{path.parent}").mkdir(parents=True)
    shutil.copy(program, f"root{program}")
    functions, warnings = functions_of(100, "--sysroot", "root")
    assert functions == ["first", "main"] and ".dwo file" in warnings
    shutil.move("objects/leaker.dwo", f"root{Path('objects').resolve()}")
    assert functions_of(100, "--sysroot", "root")[0] == ["inlined", "first"]


def replace(program):
    shutil.copy("/bin/true", "other")
    os.replace("other", program)


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build_id", "no_build_id"])
@pytest.mark.parametrize("first_line", [None, "first"])
def test_names_survive_what_a_deployment_does_to_the_program(spawn, flags, first_line):
    program = build(*flags)
    process = start(spawn, program)
    if first_line:
        assert process.ask(first_line) == "done"
    heapattach("--mark", "deployment", process.pid)
    os.utime(program, (1, 1))
    program.chmod(0o700)
    replace(program)
    finish(process, "second")
    assert functions_of(200) == (["inlined", "second"], "")


def test_names_that_are_lost_while_recording_are_said_to_be(spawn):
    program = build()
    run("objcopy", "--only-keep-debug", program, "app/leaker.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=app/leaker.debug", program)
    process = start(spawn, program)
    heapattach("--mark", "opened", process.pid)
    shutil.copyfile(compile_target("inlined.cpp"), "app/leaker.debug")
    finish(process, "first")
    functions, warnings = functions_of(100)
    assert functions == [None, None] and f"names are missing in {program}: its file was overwritten" in warnings
    heapattach("check", "--max-leaked", "1G", "trace")


def test_a_raw_trace_says_that_its_program_was_rebuilt(spawn):
    program = build()
    finish(start(spawn, program, "--raw"), "first")
    replace(program)
    assert f"names are missing in {program}: its file is missing, or is of another build" in functions_of(100)[1]


LAYOUTS = {"separate": ["-Wl,-z,separate-code"], "joined": ["-Wl,-z,noseparate-code"], "gold": ["-fuse-ld=gold"]}
KINDS = {"pie": ["-pie", "-fPIE"], "fixed": ["-no-pie"], "library": ["-shared", "-fPIC"]}


def start_copier(spawn, kind, layout, segments, memory, *flags):
    """Returns a process that has swapped segments of one of its modules for copies, and that module's file."""
    module = compile_target("symbols/copier.c", *KINDS[kind], *LAYOUTS[layout], *flags)
    # The library has main too, so this program is nothing but the code that calls that.
    program = module
    if kind == "library":
        program = "./program"
        run("gcc", module, "-o", program)
    process = spawn(program, segments, memory)
    process.expect("ready")
    return process, module


def record_leak(process, *options):
    heapattach(*options, "-o", "trace", process.pid)
    finish(process, "")
    return functions_of(100)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout, segments, memory", [
    ("joined", "code", "anonymous"), ("gold", "code", "anonymous"), ("joined", "code", "memfd"),
    ("separate", "code", "anonymous"), ("separate", "constant", "anonymous"), ("separate", "constant", "memfd")])
def test_code_that_was_swapped_for_a_copy_has_names(spawn, kind, layout, segments, memory):
    process, _ = start_copier(spawn, kind, layout, segments, memory)
    assert record_leak(process) == (["leak", "main"], "")


def test_a_raw_trace_has_the_file_of_copied_code(spawn):
    process, _ = start_copier(spawn, "library", "joined", "code", "memfd")
    assert record_leak(process, "--raw") == (["leak", "main"], "")


@pytest.mark.parametrize("kind", KINDS)
def test_a_module_that_no_longer_maps_its_file_is_warned_of(spawn, kind):
    process, module = start_copier(spawn, kind, "joined", "all", "anonymous")
    functions, warnings = record_leak(process)
    assert functions == [None, None] and f"names are missing in {module}: its file is missing" in warnings


@pytest.mark.parametrize("memory", ["anonymous", "memfd"])
@pytest.mark.parametrize("layout, segments", [("joined", "code"), ("separate", "code"), ("separate", "constant")])
def test_the_file_of_copied_code_is_searched_for_allocators(spawn, layout, segments, memory):
    process, _ = start_copier(spawn, "pie", layout, segments, memory, "-DHIDDEN_ALLOCATOR")
    assert "allocator   jemalloc, in" in heapattach("--dry-run", process.pid).stdout


def test_a_missing_module_is_warned_of_after_the_vdso():
    Path("trace").write_text("v 10400 3\nm f linux-vdso.so.1 1000 0 1000\nm 8 /gone.so 2000 0 1000\n"
                             "t 1100 0\nt 2100 1\n+ 64 2 5000\n")
    assert "names are missing in /gone.so" in functions_of(100)[1]


def test_plugins_that_replace_each_other_leave_a_small_raw_trace():
    libraries, rounds = 100, 100
    for name, size in ("a", 10), ("b", 1000), ("filler", 7):
        shutil.copy(compile_target("symbols/reloader.c", "-shared", "-fPIC", f"-DPLUGIN=from_{name}", f"-DSIZE={size}"),
                    f"{name}.so")
    for number in range(libraries):
        shutil.copy("filler.so", f"filler{number}.so")
    heapattach("run", "--raw", "-o", "trace", "--", compile_target("symbols/reloader.c"), libraries, rounds)
    text = Path("trace").read_text()
    assert len(re.findall("^m ", text, re.MULTILINE)) < 2 * libraries + 20 * rounds

    interpreted = run(INTERPRETER, input=text).stdout
    Path("interpreted").write_text(re.sub(r"^#[A-Z].*\n", "", interpreted, flags=re.MULTILINE))
    ours, theirs = report_json("trace"), report_json("interpreted")
    assert [figure(ours, f"from_{name}") for name in ("a", "b", "filler")] == [10 * rounds, 1000 * rounds, 7]
    # heaptrack names an address once, so it cannot tell plugins apart that share one.
    assert figure(theirs, "from_a") + figure(theirs, "from_b") == 1010 * rounds and figure(theirs, "from_filler") == 7
    for report in ours, theirs:
        [stack] = [stack for stack in report["stacks"] if stack["frames"][0]["function"] == "from_filler"]
        assert [frame["function"] for frame in stack["frames"][1:3]] == ["use_plugin", "main"]
