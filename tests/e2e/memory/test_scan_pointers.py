"""Pointers that are disguised, or that move while a scan reads, still keep their blocks."""

import os

import pytest

from books import scan, scudo
from harness import program, wait_until
from root_places import needs_registers, thread_states

pytestmark = needs_registers

LOST = 100
ALLOCATORS = {"glibc": "", "musl": "", "jemalloc": "libjemalloc.so.2", "scudo": None,
              "tcmalloc": "libtcmalloc_minimal.so.4", "mimalloc": "libmimalloc.so.2"}


def start(spawn, form, count, allocator="glibc"):
    path = program("odd_pointers.c", compiler="musl-gcc" if allocator == "musl" else "gcc")
    preload = scudo() if allocator == "scudo" else {"LD_PRELOAD": ALLOCATORS[allocator]}
    target = spawn(path, form, count, env={**os.environ, **preload})
    assert target.stdout.readline() == "ready\n"
    wait_until(lambda: thread_states(target.pid) == {"S"})
    return target


@pytest.mark.parametrize("form", ["high-tag", "nan-box", "shifted", "packed"])
def test_a_disguised_pointer_makes_its_blocks_unsure(spawn, form):
    found = scan(start(spawn, form, 1000).pid)
    assert (found["lost_blocks"], found["unsure_blocks"]) == (LOST, 2000)
    assert found["unsure_reason"] == "disguised"


def test_a_tag_in_the_low_bits_keeps_its_block(spawn):
    found = scan(start(spawn, "low-tag", 1000).pid)
    assert (found["lost_blocks"], found["unsure_blocks"]) == (LOST, 0)


def test_a_pointer_in_a_pipe_keeps_its_block_and_stays_there(spawn):
    target = start(spawn, "in-pipe", 1000)
    for _ in range(2):
        found = scan(target.pid)
        assert (found["lost_blocks"], found["unsure_blocks"]) == (LOST, 0)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("form", ["moving", "copying"])
def test_a_moving_pointer_keeps_its_block(spawn, form, allocator):
    """A stale pointer in a block that is used again may hide some of the lost ones."""
    target = start(spawn, form, 100, allocator)
    assert LOST / 2 < max(scan(target.pid)["lost_blocks"] for _ in range(2)) <= LOST
