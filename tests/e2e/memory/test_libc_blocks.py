"""The blocks that a scan finds in the heaps of glibc and musl, against the program's own books."""

import pytest

from books import Bookkeeper, assert_churn_is_no_leak, assert_scan_is_exact, scan
from harness import program
from heaps import MIB, SUITES, Target, assert_ledger, explain, shapes_program, with_other_glibc

GLIBCS = ["own", "static", *SUITES]
MUSLS = {"musl": (), "static musl": ("-static", "-s")}


def built(source, libc):
    if libc in MUSLS:
        return program(source, *MUSLS[libc], compiler="musl-gcc")
    if libc in SUITES:
        return with_other_glibc(source, libc)
    return program(source, *(("-static", "-s") if libc == "static" else ()))


@pytest.mark.parametrize("glibc", GLIBCS)
def test_glibc_is_counted_exactly(spawn, glibc):
    assert_scan_is_exact(Bookkeeper(spawn, built("own_books.c", glibc)))


@pytest.mark.parametrize("musl", MUSLS)
def test_musl_is_counted_exactly(spawn, musl):
    assert_scan_is_exact(Bookkeeper(spawn, built("own_books.c", musl)))


@pytest.mark.parametrize("glibc", ["own", "newest"])
@pytest.mark.parametrize("tunables", [
    "glibc.malloc.tcache_count=0",
    "glibc.malloc.tcache_count=1000:glibc.malloc.tcache_max=200000:glibc.malloc.arena_max=1",
    "glibc.malloc.mmap_threshold=4096",
])
def test_tuning_changes_no_count(spawn, glibc, tunables):
    assert_scan_is_exact(Bookkeeper(spawn, built("own_books.c", glibc), GLIBC_TUNABLES=tunables))


@pytest.mark.parametrize("libc", ["own", "2.31", "musl"])
def test_busy_caches_are_no_leak(spawn, libc):
    """In a busy heap of glibc's, the links of free chunks hide leaks unless it is stopped."""
    flags = [] if libc == "musl" else ["--stop"]
    assert_churn_is_no_leak(Bookkeeper(spawn, built("own_books.c", libc)), *flags)


def blocks_of(spawn, shapes, path):
    return scan(Target(spawn, shapes, path).pid)["blocks"]


@pytest.mark.parametrize("glibc", ["own", "2.31"])
@pytest.mark.parametrize("shapes, blocks", [
    ("32 fastbins", 32 * MIB // 56 // 2),
    ("foreign_break 2 live", 1 + 2 * MIB // 200),
    ("blocked_break 8 live 1 fastbins", 1 + 8 * MIB // 200 + MIB // 56 // 2),
    ("tcache_twins", 6),
])
def test_odd_heaps_are_counted_exactly(spawn, glibc, shapes, blocks):
    assert blocks_of(spawn, shapes, shapes_program(glibc)) == blocks


@pytest.mark.parametrize("libc", ["own", "musl"])
def test_blocks_aligned_to_many_pages_are_found(spawn, libc):
    found = scan(Target(spawn, "far_aligned", built("heap_shapes.c", libc)).pid)
    assert found["blocks"] == 8
    assert found["bytes"] >= 4 * (16 + 64) * MIB
    assert found["lost_blocks"] == 0


@pytest.mark.parametrize("musl", MUSLS)
def test_musl_is_split_into_used_and_free(spawn, musl):
    path = built("heap_shapes.c", musl)
    memory = explain(Target(spawn, "32 keep_one_in_16 8 one_block direct", path).pid)
    blocks = 32 * MIB // 200  # in slots of 240 bytes, 32 of which fill 8 KiB
    assert memory["mallinfo"]["uordblks"] == pytest.approx(blocks * 240 / 16, rel=0.01)
    assert memory["mallinfo"]["hblkhd"] == pytest.approx(8 * MIB, rel=0.01)
    assert_ledger(memory, heap_in_use=2 + 8, heap_free=blocks * 256 / MIB - 2, anonymous=8)
