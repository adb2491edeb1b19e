"""The readers of mimalloc and scudo, against a program's books and the allocator's own."""

import pytest

from books import SCUDO_FILE, Bookkeeper, scudo
from harness import program
from heaps import explain, from_debian, with_other_glibc

QUARANTINE = ("quarantine_size_kb=256:thread_local_quarantine_size_kb=64:"
              "quarantine_max_chunk_size=2048")
MIMALLOC = {
    "mimalloc 2": lambda: {"LD_PRELOAD": "libmimalloc.so.2"},
    "mimalloc 3": lambda: {"path": with_other_glibc("own_books.c", "newest"),
                           "LD_PRELOAD": from_debian("sid", "libmimalloc3", "libmimalloc.so.3")},
}
SCUDO = {
    "scudo": scudo,
    "scudo with a quarantine": lambda: scudo(SCUDO_OPTIONS=QUARANTINE),
    "scudo 19": lambda: {"LD_PRELOAD": from_debian("bookworm", "libclang-rt-19-dev", SCUDO_FILE)},
    "scudo 19 with many guarded blocks": lambda: {
        **SCUDO["scudo 19"](), "SCUDO_OPTIONS": "GWP_ASAN_SampleRate=10"},
}


@pytest.mark.parametrize("build", SCUDO)
def test_scudo_is_counted_exactly(spawn, build):
    target = Bookkeeper(spawn, **SCUDO[build]())
    first = target.ask("fill 100")  # the first guarded block makes libc load an unwinder
    before = target.scan()
    books = target.ask("fill 4000", "end", "fill 1000", "lose 500")
    after = target.scan()
    blocks = books["held_blocks"] + books["lost_blocks"] - first["held_blocks"]
    assert after["blocks"] - before["blocks"] == blocks
    added_bytes = books["held_bytes"] + books["lost_bytes"] - first["held_bytes"]
    assert 0 <= after["bytes"] - before["bytes"] - added_bytes < 8 * blocks
    assert 485 <= after["lost_blocks"] <= 500


@pytest.mark.parametrize("build", MIMALLOC)
def test_mimalloc_is_counted_exactly(spawn, build):
    target = Bookkeeper(spawn, **MIMALLOC[build]())
    before = target.scan()
    books = target.ask("chain 20000")
    assert target.scan()["bytes"] - before["bytes"] == books["held_bytes"]
    # From here on some blocks are over-aligned, and their padding counts too.
    books = target.ask("fill 4000", "end", "fill 1000", "churn", "lose 500")
    after = target.scan()
    assert after["blocks"] - before["blocks"] == books["held_blocks"] + books["lost_blocks"]
    assert after["unparsed_bytes"] == 0
    assert 485 <= after["lost_blocks"] <= 500


@pytest.mark.parametrize("build", ["mimalloc 2", "mimalloc 3", "scudo", "scudo with a quarantine"])
def test_a_busy_heap_has_no_false_leak(spawn, build):
    target = Bookkeeper(spawn, **{**MIMALLOC, **SCUDO}[build]())
    target.ask("fill 2000", "churn")
    assert [target.scan()["lost_blocks"] for _ in range(2)] == [0, 0]


def both_figures(spawn, environment):
    target = spawn(program("own_figures.c"), env=environment)
    own = [int(figure) for figure in target.stdout.readline().split()]
    return own, explain(target.pid)["mallinfo"]


def test_figures_equal_mimallocs_own(spawn):
    own, figures = both_figures(spawn, MIMALLOC["mimalloc 2"]())
    assert [figures["uordblks"], figures["arena"]] == own


def test_figures_agree_with_scudos_mallinfo(spawn):
    """scudo also counts the blocks that hold its free lists."""
    (used, _), figures = both_figures(spawn, scudo())
    assert 0.99 * used < figures["uordblks"] + figures["hblkhd"] <= used


def test_the_older_scudo_of_the_sanitizers_is_not_guessed(spawn):
    target = Bookkeeper(spawn, program("own_books.c", "-fsanitize=scudo", compiler="clang"))
    assert explain(target.pid)["heap_obstacle"] == "layout"
