"""What `cmake --install` and the packages hold, used as someone without the checkout would."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import BUILD, ROOT, heapattach, report_json, run

OUTSIDE = ROOT / "tests" / "install" / "outside"
COMMANDS = ["attach", "--detach", "--mark", "--status", "--dry-run", "run", "top", "report", "diff", "check", "export"]
SANITIZED = "HEAPATTACH_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards, as a tarball's is."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after")


def help_options(command):
    text = heapattach("--help", command, *["label"] * (command == "--mark")).stdout
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE))


def bash_completions(prefix, *words):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _heapattach; echo "${COMPREPLY[@]}"'
    completion = prefix / "share/bash-completion/completions/heapattach"
    return set(run("bash", "-c", script, completion, "heapattach", *words).stdout.split())


def zsh_options(prefix, *words):
    script = '_arguments() { print -l -- "$@" }; words=("$@"); CURRENT=$#; complete() { source $file }; complete'
    environment = {**os.environ, "file": str(prefix / "share/zsh/site-functions/_heapattach")}
    specs = run("zsh", "-fc", script, "zsh", "heapattach", *words, env=environment).stdout
    return set(re.findall(r"^\*?(--[\w-]+)", specs, re.MULTILINE))


def test_help_man_page_and_completions_list_the_same_options(prefix):
    page = run("man", "--warnings", "--local-file", prefix / "share/man/man1/heapattach.1",
               env={**os.environ, "LC_ALL": "C", "MANWIDTH": "200"})
    assert page.stderr == ""
    entries = re.findall(r"^ {7}(?:-\w, )?(--[\w-]+).*?For: (.*?)\.$", page.stdout, re.MULTILINE | re.DOTALL)
    for command in COMMANDS:
        options = help_options(command)
        assert "--help" in options
        assert {option for option, commands in entries if command in commands.split(", ")} == options
        assert bash_completions(prefix, command, "x", "--") == options or command == "run"
        assert zsh_options(prefix, command, "--") == options
    assert bash_completions(prefix, "run", "--") == help_options("run")


def test_bash_completes_commands_and_values(prefix):
    assert bash_completions(prefix, "re") == {"report"}
    assert "--detach" in bash_completions(prefix, "--de")
    assert bash_completions(prefix, "report", "--by", "p") == {"peak"}
    assert bash_completions(prefix, "export", "--format", "=", "ma") == {"massif"}
    assert str(os.getpid()) in bash_completions(prefix, "--detach", "")


def test_the_library_has_a_soname_and_exports_only_its_api(prefix):
    [library] = prefix.glob("lib*/**/libheapattach.so")
    assert "soname: [libheapattach.so.1]" in run("readelf", "--dynamic", library).stdout
    exports = re.findall(r" [^A] (\S+)", run("nm", "--dynamic", "--defined-only", library).stdout)
    assert exports and all(name.startswith("heapattach_") for name in exports)


def assert_records_itself(program, **options):
    run(program, **options)
    assert report_json("outside.trace")["totals"]["leaked_bytes"] == 4321


def test_an_outside_project_builds_through_pkg_config(prefix):
    [description] = prefix.glob("lib*/**/heapattach.pc")
    environment = {**os.environ, "PKG_CONFIG_PATH": description.parent, "LD_LIBRARY_PATH": description.parent.parent}
    flags = run("pkg-config", "--cflags", "--libs", "heapattach", env=environment).stdout
    run("gcc", OUTSIDE / "outside.c", *shlex.split(flags), "-o", "outside")
    assert_records_itself("./outside", env=environment)


def test_an_outside_project_builds_through_find_package(prefix):
    run("cmake", "-G", "Ninja", "-S", OUTSIDE, "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    assert_records_itself("out/outside")


def test_the_deb_names_its_dependencies():
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", Path.cwd())
    [package] = Path().glob("*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert "libdw1" in depends and "-dev" not in depends
    contents = run("dpkg-deb", "--contents", package).stdout
    for name in ("bin/heapattach", "man1/heapattach.1.gz", "vendor-completions/_heapattach", "licences/libiberty-dev"):
        assert name in contents


@pytest.mark.skipif(SANITIZED, reason="the sanitizers cannot be linked statically")
def test_the_self_contained_command_needs_no_library():
    run("cmake", "--build", BUILD, "--target", "self_contained")
    [archive] = BUILD.glob("packages/heapattach-*-static-*.tar.gz")
    shutil.unpack_archive(archive)
    [command] = Path().glob("*/heapattach")
    assert "no dynamic section" in run("readelf", "--dynamic", command).stdout
    assert "elfutils=" in (command.parent / "licences" / "SOURCES").read_text()
    assert run(command, "--version").stdout == heapattach("--version").stdout


def test_missing_build_dependencies_are_named_with_their_packages(tmp_path):
    result = run("cmake", "-G", "Ninja", "-S", ROOT, "-B", "out", status=1,
                 env={**os.environ, "PKG_CONFIG_LIBDIR": tmp_path, "PKG_CONFIG_PATH": ""})
    assert re.search(r"apt-get install .*libdw-dev .*libzstd-dev", result.stderr)
