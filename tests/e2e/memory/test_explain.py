"""heaptap explain, against the target's own mallinfo, malloc_trim and the kernel's counts."""

import ctypes.util
import json
import os
import pathlib
import random
import re
import shutil
import statistics
import tempfile
import time

import pytest

from harness import HEAPTAP, execute, heaptap, needs_root, program, wait_until
from heaps import MIB, SUITES, Target, assert_ledger, explain, shapes_program

GLIBCS = ["own", "static", *SUITES]


@pytest.mark.parametrize("glibc", GLIBCS)
@pytest.mark.parametrize("shapes", [
    "1 live",
    "16 mixed large untouched regrown",
    "4 fastbins mixed_arenas",
    "70 mixed_arenas",  # each with two heaps
    "4 mixed foreign_break 80 bins",  # too long to follow, so it is swept
])
def test_mallinfo_is_the_programs_own(spawn, glibc, shapes):
    target = Target(spawn, shapes, shapes_program(glibc))
    memory = target.explain()
    assert memory["mallinfo"] == target.mallinfo
    assert memory["exact"]
    assert memory["rss_bytes"] == target.kernel_bytes("Rss")


@pytest.mark.parametrize("tunables", [
    "glibc.malloc.mmap_max=0:glibc.malloc.top_pad=4096",
    "glibc.malloc.mmap_threshold=4096:glibc.malloc.arena_test=3:glibc.malloc.tcache_count=0",
    "glibc.malloc.hugetlb=1",
    "glibc.malloc.hugetlb=2",
])
def test_mallinfo_under_tuning(spawn, tunables):
    target = Target(spawn, "8 mixed large mixed_arenas", GLIBC_TUNABLES=tunables)
    assert target.explain()["mallinfo"] == target.mallinfo


def huge_bytes(target):
    return sum(map(target.kernel_bytes, ["AnonHugePages", "ShmemPmdMapped", "FilePmdMapped"]))


def kernel_version():
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def test_a_program_that_never_allocated_has_an_empty_heap(spawn):
    memory = Target(spawn, "").explain()
    assert set(memory["mallinfo"].values()) == {0}
    assert memory["ledger"]["heap_in_use"] == 0


def test_a_blocked_break_leaves_mallinfo_but_no_split(spawn):
    target = Target(spawn, "blocked_break 8 mixed")
    memory = target.explain()
    assert memory["mallinfo"] == target.mallinfo
    assert memory["heap_obstacle"] == "scattered"


def test_very_long_fastbins_are_estimated(spawn):
    target = Target(spawn, "128 fastbins")
    memory = target.explain()
    assert memory["mallinfo"] == pytest.approx(target.mallinfo, rel=0.001)
    assert not memory["exact"]


CHUNK = 208 / 200
LEDGERS = {
    "64 live": {"heap_in_use": 64 * CHUNK},
    "64 keep_one_in_16": {"heap_in_use": 4 * CHUNK, "heap_free": 60 * CHUNK},
    "32 live direct shared": {"heap_in_use": 32 * CHUNK, "anonymous": 32, "shared": 32},
    "32 live 128 untouched": {"heap_in_use": 32 * CHUNK + 0.5},
    "64 large": {"heap_in_use": 64, "anonymous": 16},
    "4 arenas": {"heap_free": 64 * CHUNK},
    "32 stacks direct": {"stacks": 32, "anonymous": 32},
    "32 live direct forked": {"heap_in_use": 32 * CHUNK, "anonymous": 32},
}


@pytest.mark.parametrize("shapes", LEDGERS)
def test_ledger(spawn, shapes):
    target = Target(spawn, shapes, MALLOC_ARENA_MAX="32")
    as_on_old_kernels = [program("without_pagemap_scan.c"), HEAPTAP]
    assert_ledger(target.explain(), **LEDGERS[shapes])
    assert_ledger(explain(target.pid, as_on_old_kernels), **LEDGERS[shapes])


@needs_root
def test_old_kernels_tell_the_zero_page_from_a_forks(spawn):
    target = Target(spawn, "16 large untouched forked")
    memory = explain(target.pid, [program("without_pagemap_scan.c"), HEAPTAP])
    assert_ledger(memory, heap_in_use=16, anonymous=4)


def test_a_large_process_is_counted_without_smaps(spawn):
    """The kernel would hold up its brk and mmap for as long as it takes to fill that file."""
    target = Target(spawn, "1024 one_block 64 direct shared huge")
    for launcher in [], [program("without_pagemap_scan.c")]:
        memory = explain(target.pid, ["strace", "-o", "calls", "-e", "openat", *launcher, HEAPTAP])
        assert "smaps" not in pathlib.Path("calls").read_text()
        assert memory["rss_bytes"] == target.kernel_bytes("Rss")
        assert memory["mallinfo"] == target.mallinfo
        huge = target.kernel_bytes("AnonHugePages")
        assert memory["huge_page_bytes"] in (huge_bytes(target), None)
        assert_ledger(memory, heap_in_use=1024, anonymous=64 + huge / MIB, shared=64)


@pytest.mark.parametrize("glibc", ["own", "2.31", "newest"])
@pytest.mark.parametrize("shapes", ["32 keep_last", "32 keep_one_in_16", "32 mixed 8 fastbins",
                                    "2 arenas 8 tops"])
def test_a_trim_returns_what_was_predicted(spawn, glibc, shapes):
    target = Target(spawn, shapes, shapes_program(glibc))
    memory = target.explain()
    before = target.kernel_bytes("Anonymous")
    target.ask("t")
    returned = before - target.kernel_bytes("Anonymous")
    assert abs(memory["heap_free_parts"]["trimmable"] - returned) <= 0.01 * memory["rss_bytes"]
    assert target.explain()["heap_free_parts"]["trimmable"] <= 0.01 * memory["rss_bytes"]


@pytest.mark.parametrize("shapes, finding", [
    ("32 keep_last", r"33 MiB is free, and malloc_trim\(0\) would return it"),
    ("32 keep_one_in_16", r"31 MiB is free, but pinned"),
    ("4 arenas", r"6\d MiB is free in 16 extra arenas .* 4.2 MiB in each .* MALLOC_ARENA_MAX=2"),
    ("4 tops", r"(?s).*64 MiB is free at the tops of arenas.* MALLOC_TRIM_THRESHOLD_"),
    ("32 direct", r"32 MiB is outside the heap"),
    ("32 live", r"33 MiB is in blocks that the program holds"),
    ("1 live", r"Nothing stands out"),
])
def test_the_first_finding_names_the_cause(spawn, shapes, finding):
    findings = Target(spawn, shapes, MALLOC_ARENA_MAX="32").text().split("\n\n")[1]
    assert re.match(finding, findings.strip()), findings


@pytest.mark.parametrize("shapes, cure", [
    ("4 arenas", {"MALLOC_ARENA_MAX": "2"}),
    ("4 tops", {"MALLOC_TRIM_THRESHOLD_": "131072"}),
])
def test_the_cures_work(spawn, shapes, cure):
    ill = Target(spawn, shapes, MALLOC_ARENA_MAX="32").explain()
    assert Target(spawn, shapes, **cure).explain()["rss_bytes"] < ill["rss_bytes"] / 4


@pytest.mark.parametrize("ballast", ["", "1024 one_block"], ids=["small", "large"])
def test_huge_pages_of_shared_memory_count(spawn, ballast):
    target = Target(spawn, f"{ballast} 16 huge_shared")
    if not target.kernel_bytes("ShmemPmdMapped"):
        pytest.skip("the kernel gave shared memory no huge pages")
    counted = target.explain()["huge_page_bytes"]
    if counted is None and ballast and kernel_version() < (6, 7):
        pytest.skip("this kernel shows huge pages only in smaps")
    assert counted == huge_bytes(target)


def test_huge_pages_are_shown_apart(spawn):
    target = Target(spawn, "64 huge")
    if target.kernel_bytes("AnonHugePages") < 32 * MIB:
        pytest.skip("the kernel gave no transparent huge pages")
    memory = target.explain()
    assert memory["huge_page_bytes"] == huge_bytes(target)
    assert memory["ledger"]["heap_free"] < MIB
    assert "transparent huge pages" in target.text()


def test_another_allocators_heap_is_not_guessed(spawn):
    target = Target(spawn, "16 live", LD_PRELOAD=ctypes.util.find_library("tbbmalloc_proxy"))
    memory = target.explain()
    assert set(memory["mallinfo"].values()) == {None}
    assert memory["heap_obstacle"] == "allocator"
    assert memory["ledger"]["anonymous"] > 16 * MIB
    assert "heaptap run" in target.text()


@pytest.mark.parametrize("preloads, allocator", [
    ("libc.so.6 libjemalloc.so.2", "glibc"),
    ("libjemalloc.so.2 libc.so.6", "jemalloc"),
    ("libmimalloc.so.2 libjemalloc.so.2", "mimalloc"),
])
def test_the_first_malloc_in_the_search_order_is_the_allocator(spawn, preloads, allocator):
    target = Target(spawn, "1 live", LD_PRELOAD=preloads)
    assert f"{allocator})" in target.text().splitlines()[0]
    assert (target.explain()["mallinfo"] == target.mallinfo) == (allocator == "glibc")


def test_musl_stacks_are_found(spawn):
    target = Target(spawn, "1 arenas", program("heap_shapes.c", compiler="musl-gcc"))
    alone = Target(spawn, "", program("heap_shapes.c", compiler="musl-gcc")).explain()
    assert target.explain()["ledger"]["stacks"] > alone["ledger"]["stacks"]


def test_the_target_is_left_as_it_was(spawn):
    target = Target(spawn, "16 mixed untouched direct large 80 bins forked")

    def state():
        switches = re.findall(r"ctxt_switches:.*", (target.proc / "status").read_text())
        tables = re.findall(r"VmPTE:.*", (target.proc / "status").read_text())
        return switches, tables, [target.kernel_bytes(key) for key in ("Rss", "Private_Dirty")]

    before = state()
    target.explain()
    assert state() == before


def test_a_busy_heap_is_read_closely(spawn):
    target = Target(spawn, "busy")
    readings = [target.explain() for _ in range(20)]
    in_use = [memory["mallinfo"]["uordblks"] for memory in readings]
    assert in_use.count(None) <= 4
    for figure in filter(None, in_use):
        assert figure == pytest.approx(target.mallinfo["uordblks"], rel=0.05)


def test_large_blocks_that_come_and_go_are_not_called_direct_mappings(spawn):
    target = Target(spawn, "32 direct 128 busy_large", MALLOC_MMAP_THRESHOLD_="131072")
    readings = [target.explain() for _ in range(9)]
    split = [memory["ledger"] for memory in readings if memory["heap_obstacle"] == "none"]
    assert len(split) >= 7
    assert statistics.median(ledger["anonymous"] for ledger in split) < 34 * MIB


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_heap_gives_the_truth_or_nothing(spawn, seed):
    target = Target(spawn, "8 mixed 2 fastbins")
    start, end = (int(bound, 16) for bound in re.search(
        r"^(\w+)-(\w+) .*\[heap\]", (target.proc / "maps").read_text(), re.M).groups())
    chance = random.Random(seed)
    damaged_places = 4 ** (seed % 6)
    with open(target.proc / "mem", "r+b", buffering=0) as target_memory:
        for _ in range(damaged_places):
            length = chance.choice([8, 64, 4096])
            address = chance.randrange(start, end - length, 8)
            likely = chance.randrange(*chance.choice([(start, end), (1, 4096)]), 16)
            target_memory.seek(address)
            target_memory.write(chance.choice([chance.randbytes(length), bytes(length),
                                               likely.to_bytes(8, "little") * (length // 8)]))
    found = target.explain()["mallinfo"]["uordblks"]
    assert found is not None or damaged_places > 16
    assert found is None or abs(found - target.mallinfo["uordblks"]) <= 0.03 * (end - start)


def test_a_large_block_with_a_damaged_header_is_not_called_a_direct_mapping(spawn):
    target = Target(spawn, "32 one_block")
    [start] = (int(start, 16) for start, rss_kib in re.findall(
        r"^(\w+)-.*?^Rss: +(\d+)", (target.proc / "smaps").read_text(), re.M | re.S)
        if int(rss_kib) > 32 * 1024)
    with open(target.proc / "mem", "r+b", buffering=0) as target_memory:
        target_memory.seek(start)
        target_memory.write(b"x" * 16)
    memory = target.explain()
    assert (memory["heap_obstacle"], memory["mallinfo"]) == ("unsteady", target.mallinfo)


def test_a_target_that_exits_gives_the_truth_or_an_error(spawn):
    for delay in (0, 0.01, 0.03):
        target = Target(spawn, "80 bins")
        reader = spawn(HEAPTAP, "explain", target.pid, "--format", "json")
        time.sleep(delay)
        target.process.kill()
        output = reader.communicate(timeout=60)[0]
        if reader.returncode == 0:
            assert json.loads(output)["processes"][0]["memory"]["mallinfo"] == target.mallinfo
        else:
            assert (reader.returncode, output) == (1, "")


def test_a_master_points_to_its_workers(spawn):
    target = Target(spawn, "forked 8 live")
    text = heaptap("explain", target.process.pid).stdout
    assert re.search(rf"its 1 descendant\n.*PSS.*\n.* MiB  heaptap explain {target.pid} .*\n$",
                     text)


def test_a_zombie_is_an_error(spawn):
    zombie = spawn("true")
    wait_until(lambda: "zombie" in pathlib.Path(f"/proc/{zombie.pid}/status").read_text())
    assert "exited" in heaptap("explain", zombie.pid, status=1).stderr


@pytest.fixture
def nobody():
    """Options that start a process as nobody, and a path to heaptap that it can follow."""
    with open(HEAPTAP, "rb") as binary:
        yield ({"user": 65534, "group": 65534, "cwd": "/", "pass_fds": [binary.fileno()]},
               f"/proc/self/fd/{binary.fileno()}")


@needs_root
def test_a_user_reads_only_their_own_processes(spawn, nobody):
    user, binary = nobody
    assert "RSS" in execute(binary, "explain", spawn("cat", **user).pid, **user).stdout
    assert "root" in execute(binary, "explain", os.getpid(), status=1, **user).stderr


@needs_root
def test_a_deleted_allocator_is_not_taken_for_an_empty_glibc_heap(spawn, nobody):
    user, binary = nobody
    with tempfile.NamedTemporaryFile(dir="/tmp") as library:
        shutil.copy(execute("gcc", "-print-file-name=libjemalloc.so").stdout.strip(), library.name)
        target = spawn("cat", env={"LD_PRELOAD": library.name}, **user)
        print(file=target.stdin, flush=True)
        target.stdout.readline()
    assert explain(target.pid, [binary], **user)["mallinfo"]["uordblks"] > 0


def test_json_has_only_the_reading(spawn):
    document = json.loads(heaptap("explain", os.getpid(), "--format", "json").stdout)
    assert document["version"] == 1
    assert set(document["processes"][0]) == {"pid", "command", "allocator", "memory",
                                             "footprint_growth"}
    assert explain(os.getpid())["mallinfo"]["arena"] > 0
