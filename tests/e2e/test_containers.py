"""Attaching across namespaces and roots, and to programs whose files have changed, still gives names and lines."""

import os
import re
import shutil
from pathlib import Path

import pytest

from borrowing import (AS_NOBODY, IS_ROOT, footprint, public_folder, ready, record_leak, refusal, target)
from harness import COMMAND, heapattach, run

UNPRIVILEGED = AS_NOBODY if IS_ROOT else []


def libraries_of(program):
    return re.findall(r"(/\S+) \(0x", run("ldd", program).stdout)


def start_container(spawn, folder, preparation):
    """Runs the target as another user, with all namespaces its own, in a root that exists nowhere else."""
    script = f"""
        mkdir root && mount -t tmpfs none root && cd root
        mkdir app old proc tmp && cp ../confined app/service
        cp --parents -L {" ".join(libraries_of(folder / "confined"))} .
        {preparation}
        PATH=$PATH:/usr/sbin:/sbin pivot_root . old
        exec /app/service plain
    """
    unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--net", "--ipc", "--uts", "--kill-child"]
    process = ready(spawn(*UNPRIVILEGED, *unshare, "sh", "-ec", script, cwd=folder))
    return process, int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


@pytest.fixture
def folder():
    with public_folder(COMMAND, target("confined")) as path:
        yield path


def test_a_read_only_container_is_recorded_with_its_own_symbols(spawn, folder):
    process, pid = start_container(spawn, folder, "mount -t proc proc proc && mount -o remount,bind,ro .")
    assert "mnt, pid, net, user, root" in heapattach("--dry-run", pid).stdout
    frame = record_leak(process, pid)[0]
    assert frame["module"] == "/app/service"
    assert frame["file"].endswith("confined.c")


def test_the_owner_of_a_rootless_container_needs_no_privilege(spawn, folder):
    process, pid = start_container(spawn, folder, "mount -t proc proc proc")
    frames = record_leak(process, pid, command=[*UNPRIVILEGED, folder / "heapattach"], trace=folder / "own.zst")
    assert frames[0]["file"].endswith("confined.c")


def test_without_proc_the_library_goes_through_a_file_that_is_removed(spawn, folder):
    process, pid = start_container(spawn, folder, "")
    record_leak(process, pid)
    record_leak(process, pid)
    assert os.listdir(f"/proc/{pid}/root/tmp") == []


def test_without_proc_or_anywhere_to_write_it_is_refused(spawn, folder):
    process, pid = start_container(spawn, folder, "mount -o remount,bind,ro .")
    before = footprint(pid)
    assert "no /proc and no folder to write in" in refusal(pid)
    assert footprint(pid) == before
    assert process.ask() == "leaked"


def test_a_process_that_entered_an_empty_chroot_is_recorded(spawn, folder):
    (folder / "jail").mkdir()
    process = ready(spawn(*([] if IS_ROOT else ["unshare", "--map-root-user"]), folder / "confined", "chroot",
                          folder / "jail"))
    assert record_leak(process)[0]["file"].endswith("confined.c")
    assert os.listdir(folder / "jail") == []


@pytest.mark.parametrize("user", [[], UNPRIVILEGED], ids=["as-is", "unprivileged"])
@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced"])
def test_a_program_and_libc_that_are_gone_from_disk_still_have_names(spawn, folder, user, replaced):
    libc = shutil.copy(next(path for path in libraries_of(folder / "confined") if "libc.so" in path), folder)
    process = ready(spawn(*user, "env", f"LD_LIBRARY_PATH={folder}", folder / "confined", "plain"))
    for path in libc, folder / "confined":
        os.unlink(path)
        if replaced:
            shutil.copy(target("idle"), path)
    frames = record_leak(process, command=[*user, folder / "heapattach"], trace=folder / "gone.zst")
    assert frames[0]["file"].endswith("confined.c")
    assert any("__libc_start_main" in (frame["function"] or "") for frame in frames)
