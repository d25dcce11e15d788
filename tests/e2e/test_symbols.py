"""Symbol lookup, held to binutils and LLVM as independent readers."""

import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, LIBRARY, TARGETS, compile_target, report_json, run

SYMBOLIZE = BUILD / "tests" / "symbolize"
SOURCE = TARGETS / "inlined.cpp"
LIBC = Path("/lib/x86_64-linux-gnu/libc.so.6").resolve()


def lookup(module, addresses, root="", build_id="", debug_dir=None):
    """For each address, its frames as (function, file, line)."""
    text = "".join(f"{address:x}\n" for address in addresses)
    lines = run(SYMBOLIZE, module, root, build_id, *filter(None, [debug_dir]), input=text).stdout.split("\n")[:-1]
    fields = [line.split("\t") if line else [] for line in lines]
    return [list(zip(row[0::3], row[1::3], row[2::3])) for row in fields]


def llvm_lookup(module, addresses):
    text = "".join(f"{address:#x}\n" for address in addresses)
    lines = run("llvm-symbolizer", "--output-style=JSON", "--obj", module, input=text).stdout.splitlines()
    return [[(frame["FunctionName"], os.path.normpath(frame["FileName"]), str(frame["Line"]))
             for frame in json.loads(line)["Symbol"]] for line in lines]


def calls(module, callee=""):
    """The addresses that a recorder would look up: the last byte of each call."""
    listing = run("objdump", "--disassemble", "--section=.text", "--wide", module).stdout
    found = re.findall(rf"^ *(\w+):\t([\w ]+?) *\tcall .*<{callee}", listing, re.MULTILINE)
    return [int(address, 16) + len(code.split()) - 1 for address, code in found]


def build_id_of(module):
    return re.search(r"Build ID: (\w+)", run("readelf", "--notes", module).stdout)[1]


def line_of(marker):
    return str(next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if line.endswith(f"// {marker}")))


def assert_named(frames):
    assert [frame[1:] for frame in frames] == [(str(SOURCE), line_of(m)) for m in ("leaf", "middle", "outer")]
    assert frames[0][0].startswith("store::(anonymous namespace)::hidden_leaf")
    assert frames[1][0] == "store::Shelf<long>::put(int)"
    assert frames[2][0] == "store::restock(int, int)"


def copy_of(*flags, to="program"):
    """A private copy of the program, and the address of its call to malloc."""
    program = compile_target(SOURCE.name, *flags)
    Path(to).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(program, to)).resolve(), calls(program, "malloc")


def split(program, debug_file):
    debug_file = Path(debug_file)
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", program, debug_file)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", program)


def by_build_id(folder, program):
    build_id = build_id_of(program)
    return Path(folder, ".build-id", build_id[:2], build_id[2:] + ".debug")


@pytest.mark.parametrize("build", ["g++", "g++ -gdwarf-4 -no-pie", "g++ -flto", "clang++",
                                   "clang++ -ffunction-sections -Wl,--gc-sections"])
def test_every_call_has_the_lines_that_llvm_finds(build):
    compiler, *flags = build.split()
    program = compile_target(SOURCE.name, *flags, compiler=compiler)
    addresses = calls(program)
    compared = [(ours, theirs) for ours, theirs in zip(lookup(program, addresses), llvm_lookup(program, addresses))
                if theirs[0][2] != "0"]
    assert len(compared) > 10
    for ours, theirs in compared:
        assert [frame[1:] for frame in ours] == [frame[1:] for frame in theirs]
    assert_named(*lookup(program, calls(program, "malloc")))


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_code_that_the_linker_discarded_lends_no_lines(version):
    Path("gc.c").write_text("#include <stdlib.h>\nvoid *volatile sink;\nint main(void) { sink = malloc(1); }\n"
                            "void unused(void) {\n" + "sink = 0;\n" * 2000 + "}\n")
    run("gcc", "-O2", version, "-ffunction-sections", "-Wl,--gc-sections", "gc.c", "-o", "gc")
    [call] = calls("gc", "malloc")
    for [(function, _, line)] in lookup("gc", range(call - 12, call + 8)):
        assert function == "main" and line == "3"


@pytest.mark.parametrize("compression", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_debug_information_is_read(compression):
    program, address = copy_of()
    run("objcopy", f"--compress-debug-sections={compression}", program)
    assert_named(*lookup(program, address))


@pytest.mark.parametrize("is_packed", [False, True], ids=["dwo", "dwp"])
@pytest.mark.parametrize("build", ["g++ -gdwarf-5", "g++ -gdwarf-4", "clang++ -gdwarf-5", "clang++ -gdwarf-4",
                                   "clang++ -gdwarf-5 -ffunction-sections"])
def test_split_units_give_the_names_of_whole_ones(build, is_packed):
    Path("other.cpp").write_text("#include <string>\nstd::string other(std::string a) { return a + a + a; }\n")
    for program, flags in ("whole", []), ("split", ["-gsplit-dwarf"]):
        run(*build.split(), "-O2", *flags, "-c", "other.cpp", SOURCE)
        run(*build.split(), "other.o", "inlined.o", "-o", program)
    if is_packed:
        run("dwp" if "-gdwarf-4" in build else "llvm-dwp", "other.dwo", "inlined.dwo", "-o", "split.dwp")
        for part in "other.dwo", "inlined.dwo":
            os.unlink(part)
    else:
        run("objcopy", "--compress-debug-sections", "inlined.dwo")
    assert_named(*lookup("./split", calls("split", "malloc")))
    assert lookup("./split", calls("split")) == lookup("./whole", calls("whole"))


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
@pytest.mark.parametrize("place", ["app/a.debug", "app/.debug/a.debug", "usr/lib/debug/app/a.debug"])
def test_a_debug_link_is_followed_inside_the_root(flags, place):
    program, address = copy_of(*flags, to="root/app/program")
    split(program, f"root/{place}")
    assert_named(*lookup("/app/program", address, root="root"))


def test_a_debug_file_is_found_by_build_id_without_its_module():
    program, address = copy_of()
    split(program, by_build_id("root/usr/lib/debug", program))
    build_id = build_id_of(program)
    assert_named(*lookup("/gone", address, root="root", build_id=build_id))
    assert_named(*lookup("/gone", address, build_id=build_id, debug_dir="root/usr/lib/debug"))


def test_debuginfod_is_asked_only_when_the_user_names_a_server(monkeypatch, tmp_path):
    program, address = copy_of()
    split(program, f"server/buildid/{build_id_of(program)}/debuginfo")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    assert lookup(program, address) == [[]]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"file://{tmp_path}/server")
    assert_named(*lookup(program, address))


def test_the_shared_file_of_dwz_is_read_and_checked():
    program, address = copy_of(to="root/program")
    twin, _ = copy_of(to="twin")
    run("dwz", "--multifile", "root/shared", "--multifile-name", "/shared", program, twin)
    assert_named(*lookup("/program", address, root="root"))
    shutil.copy(twin, "root/shared")
    assert lookup("/program", address, root="root") == [[("store::restock(int, int)", "", "0")]]


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_the_debug_file_of_another_build_gives_no_names(flags):
    program, address = copy_of(*flags)
    split(program, "program.debug")
    shutil.copy(compile_target(SOURCE.name, "-gdwarf-4", "-no-pie"), "program.debug")
    assert not any(lookup(program, [*address, *calls("program.debug")]))


def test_a_module_of_another_build_gives_no_names():
    program, address = copy_of()
    assert lookup(program, address, build_id="ab" * 20) == [[]]


def test_names_survive_a_module_that_is_overwritten_after_it_was_read(spawn):
    program, [address] = copy_of()
    reader = spawn(SYMBOLIZE, program)
    assert "restock" in reader.ask(f"{address:x}")
    program.write_bytes(b"")
    assert "restock" in reader.ask(f"{address:x}")


def with_large_debug_information():
    """Too large to be copied, so that it stays mapped."""
    program, [address] = copy_of()
    run("objcopy", "--dump-section", ".debug_str=strings", program)
    Path("strings").write_bytes(Path("strings").read_bytes() + bytes(4 << 20))
    run("objcopy", "--update-section", ".debug_str=strings", program)
    return program, f"{address:x}"


def test_mapped_debug_information_survives_a_touch_and_leaves_symbols_when_truncated(spawn):
    program, address = with_large_debug_information()
    reader = spawn(SYMBOLIZE, program)
    whole = reader.ask(address)
    assert "hidden_leaf" in whole
    os.utime(program, (1, 1))
    assert reader.ask(address) == whole
    program.write_bytes(b"")
    assert reader.ask(address) == "store::restock(int, int)\t\t0"


def test_links_resolve_inside_the_root_and_never_leave_it():
    program, address = copy_of(to="root/real/program")
    outside, _ = copy_of(to="outside")
    links = {"absolute": "/real/program", "above": "../../real/program",
             "escape": outside, "climb": "../outside", "loop": "loop"}
    for name, target in links.items():
        Path("root", name).symlink_to(target)
    os.mkfifo("root/fifo")
    for name in ("absolute", "above"):
        assert_named(*lookup(f"/{name}", address, root="root"))
    for name in ("escape", "climb", "loop", "fifo", "../outside", "real"):
        assert lookup(f"/{name}", address, root="root") == [[]]


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize("has_sections", [True, False])
def test_a_stripped_module_names_its_exports_and_nothing_beside_them(hash_style, has_sections):
    program, address = copy_of("-rdynamic", f"-Wl,--hash-style={hash_style}")
    exports = re.findall(r"^(\w+) \w+ [TW] (.*)", run("nm", "-DCS", program).stdout, re.MULTILINE)
    build_id = build_id_of(program)
    run("llvm-objcopy", "--strip-all" if has_sections else "--strip-sections", program)
    assert lookup(program, address) == [[]]
    found = lookup(program, [int(start, 16) for start, _ in exports], build_id=build_id)
    assert len(found) > 2 and [frames[0][0] for frames in found] == [name for _, name in exports]


def test_libc_functions_have_their_public_names():
    starts = {name: int(start, 16) for start, name in re.findall(r"(\w+) \w (\w+)@@", run("nm", "-D", LIBC).stdout)}
    names = ["malloc", "free", "strdup", "fopen", "asprintf", "getdelim", "pthread_create", "__libc_start_main"]
    assert [frames[-1][0] for frames in lookup(LIBC, [starts[name] for name in names])] == names


@pytest.mark.parametrize("symbol, name", [
    ("grow.constprop.0.isra.0", "grow"),
    ("_ZN1a1bEi.part.0.cold", "a::b(int)"),
    ("_ZN4demo4leak17h0123456789abcdefE.llvm.42", "demo::leak"),
    ("_ZN29_$LT$a..B$u20$as$u20$c..D$GT$1e17h0123456789abcdefE", "<a::B as c::D>::e"),
    ("_RNvCs1234_4demo4leak", "demo::leak"),
    ("main.part.func1.2", "main.part.func1.2"),
    ("_Z1f" + "P" * 20000 + "i", "_Z1f" + "P" * 20000 + "i"),
], ids=lambda text: text[:20])
def test_symbols_are_shown_as_the_source_spells_them(symbol, name):
    program, _ = copy_of()
    start = int(re.search(r"(\w+) T main", run("nm", program).stdout)[1], 16)
    run("objcopy", "--strip-debug", f"--redefine-sym=main={symbol}", program)
    assert lookup(program, [start]) == [[(name, "", "0")]]


@pytest.mark.parametrize("victim", ["program", "inlined.dwo", "program.dwp"])
def test_a_damaged_file_is_survived(victim):
    run("clang++", "-O2", "-g", *["-gsplit-dwarf"] * (victim != "program"), "-c", SOURCE)
    run("clang++", "inlined.o", "-o", "program")
    if victim == "program.dwp":
        run("llvm-dwp", "inlined.dwo", "-o", victim)
    addresses, whole, dice = calls("program"), Path(victim).read_bytes(), random.Random(1)
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(dice.choice([3, 30, 300])):
            damaged[dice.randrange(len(damaged))] = dice.randrange(256)
        Path(victim).write_bytes(damaged[:dice.choice([None, None, dice.randrange(len(damaged))])])
        run(SYMBOLIZE, "./program", input="".join(f"{address:x}\n" for address in addresses))


def test_a_raw_trace_is_named_from_its_own_build_only():
    program, _ = copy_of()
    run(program, env={**os.environ, "LD_PRELOAD": LIBRARY, "HEAPATTACH_OUTPUT": "trace"})

    def frames_of_the_leak(*options):
        [stack] = [stack for stack in report_json("trace", "--no-fold", *options)["stacks"]
                   if stack["leaked_allocations"] and stack["frames"][0]["module"] == str(program)]
        return [(frame["function"], frame["file"], str(frame["line"])) for frame in stack["frames"][:3]]

    assert_named(frames_of_the_leak())
    Path("kept").mkdir()
    shutil.move(program, "kept")
    copy_of("-gdwarf-4", "-no-pie")
    assert frames_of_the_leak()[0] == (None, None, "None")
    assert_named(frames_of_the_leak("--debug-dir", "kept"))
