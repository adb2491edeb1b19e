"""Scans of core files."""

import pathlib
import platform
import random
import resource
import shutil
import signal
import struct

import pytest

from books import Bookkeeper, scan
from harness import HEAPTAP, execute, heaptap, program, report, wait_until
from root_places import assert_only_the_lost_is_lost, start_places, thread_states

WRITERS = ["kernel", "gcore"]


def dump_core(target):
    limit = resource.prlimit(target.pid, resource.RLIMIT_CORE)[1]
    if limit != resource.RLIM_INFINITY:
        pytest.skip("the size of cores is limited")
    resource.prlimit(target.pid, resource.RLIMIT_CORE, (limit, limit))
    target.send_signal(signal.SIGABRT)
    target.wait()


def write_core(target, writer):
    """Ends the target. Returns the core's path."""
    if writer == "gcore":
        execute("gcore", "-o", "core", target.pid)
    else:
        if pathlib.Path("/proc/sys/kernel/core_pattern").read_text() != "core\n":
            pytest.skip("the kernel writes its cores elsewhere")
        dump_core(target)
    target.kill()
    return next(pathlib.Path().glob("core*"))


def small_target(spawn, place, path=None):
    """gcore writes out all of each stack and arena, so both are kept small."""
    return start_places(
        spawn, place, path, env={"MALLOC_ARENA_MAX": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (1 << 18, 1 << 18)))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_core_has_the_roots_of_its_process(spawn, writer):
    target = small_target(spawn, "all")
    live = scan(target.pid, "--stop")
    heaptap("scan", write_core(target, writer), "-o", "scan.heap")
    process = report("scan.heap")["processes"][0]
    assert (process["pid"], process["name"]) == (target.pid, "root_places")
    assert_only_the_lost_is_lost(process["scan"])
    assert (process["scan"]["blocks"], process["scan"]["bytes"]) == (live["blocks"], live["bytes"])


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("library", ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4",
                                     "libmimalloc.so.2"])
def test_a_core_has_the_blocks_of_its_process(spawn, writer, library):
    target = Bookkeeper(spawn, LD_PRELOAD=library, MALLOC_ARENA_MAX="2")
    target.ask("fill 1000", "lose 100")
    live = target.scan("--stop")
    found = scan(write_core(target.process, writer))
    for key in ("blocks", "bytes", "lost_blocks"):
        assert found[key] == live[key], key


def test_files_are_found_by_build_id(spawn):
    shutil.copy(program("root_places.c", "-Wl,-z,now"), "server")
    core = write_core(small_target(spawn, "heap-coroutine", "./server"), "gcore")
    pathlib.Path("build").mkdir()
    shutil.move("server", "build/renamed")
    shutil.copy(program("root_places.c", "-O1"), "server")

    def holders(*flags):
        return [holder["name"] for holder in scan(core, *flags)["holders"]]

    assert "contexts" not in holders()
    assert "without server" in " ".join(heaptap("scan", core).stdout.split())
    assert "contexts" in holders("--symbols", "build")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the cross compiler for arm64")
def test_an_arm64_core_of_qemu(spawn):
    path = program("root_places.c", "-Wl,-z,now", compiler="aarch64-linux-gnu-gcc")
    target = spawn("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", path, "heap-coroutine")
    target.stdout.readline()
    wait_until(lambda: thread_states(target.pid) == {"S"})
    # The kernel then leaves QEMU's own memory out of the core that it writes beside the program's.
    pathlib.Path(f"/proc/{target.pid}/coredump_filter").write_text("0")
    dump_core(target)
    found = scan(next(pathlib.Path().glob("qemu_*.core")),
                 "--symbols", "/usr/aarch64-linux-gnu/lib")
    assert "contexts" in [holder["name"] for holder in found["holders"]]
    assert_only_the_lost_is_lost(found)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_core_without_its_heap_names_the_filter(spawn, writer):
    target = small_target(spawn, "stack")
    pathlib.Path(f"/proc/{target.pid}/coredump_filter").write_text("0x32")
    assert "coredump_filter" in heaptap("scan", write_core(target, writer), status=1).stderr


@pytest.mark.parametrize("place, writer", [("undumped-mapping", "kernel"), ("epoll", "gcore")])
def test_what_a_core_lacks_makes_blocks_unsure(spawn, place, writer):
    found = scan(write_core(small_target(spawn, place), writer))
    assert not found["lost_blocks"] and found["unsure_blocks"] == 2


@pytest.mark.parametrize("writer", WRITERS)
def test_a_truncated_core_is_an_error(spawn, writer):
    whole = write_core(small_target(spawn, "stack"), writer).read_bytes()
    for size in (40, 500, 5000, len(whole) // 2):
        pathlib.Path("cut").write_bytes(whole[:size])
        assert "truncated" in heaptap("scan", "cut", status=1).stderr


def parsed_parts(core):
    """The ranges of the headers and of the notes."""
    count, = struct.unpack_from("<H", core, 56)
    start, size = next((offset, size) for kind, offset, size in
                       struct.iter_unpack("<I4xQ16xQ16x", core[64:64 + 56 * count]) if kind == 4)
    return range(18, 64 + 56 * count), range(start, start + size)


def test_a_damaged_core_gives_a_report_or_one_error(spawn):
    whole = write_core(small_target(spawn, "stack"), "gcore").read_bytes()
    parts, dice, statuses = parsed_parts(whole), random.Random(1), set()
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(dice.randint(1, 6)):
            damaged[dice.choice(dice.choice(parts))] = dice.choice([0, 255, dice.randrange(256)])
        pathlib.Path("damaged").write_bytes(damaged)
        result = execute(HEAPTAP, "scan", "damaged", status=None, errors="replace")
        assert bool(result.stdout) == (result.returncode == 0) and "GLib" not in result.stderr
        statuses.add(result.returncode)
    assert statuses == {0, 1}
