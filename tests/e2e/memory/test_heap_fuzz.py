"""Damaged heaps of each allocator, under ASan and UBSan. FUZZ_SEED and FUZZ_ROUNDS give more."""

import ctypes.util
import json
import os
import signal

import pytest

from books import Bookkeeper
from harness import BUILD, execute, program

SEED = os.environ.get("FUZZ_SEED", 1)
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))


def preloaded(library):
    return lambda spawn: Bookkeeper(spawn, LD_PRELOAD=ctypes.util.find_library(library))


TARGETS = {
    "glibc": Bookkeeper,
    "musl": lambda spawn: Bookkeeper(spawn, program("own_books.c", compiler="musl-gcc")),
    "jemalloc": preloaded("jemalloc"),
    "tcmalloc": preloaded("tcmalloc_minimal"),
}


@pytest.mark.parametrize("allocator", TARGETS)
def test_damage_gives_an_obstacle_or_part_of_the_heap(spawn, allocator):
    target = TARGETS[allocator](spawn)
    target.ask("fill 300", "end")
    target.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, target.pid, os.WSTOPPED)
    result = execute(BUILD / "fuzz-heap", target.pid, SEED, ROUNDS, timeout=60 + ROUNDS)
    whole, *damaged, repaired = map(json.loads, result.stdout.splitlines())
    assert whole["exact"] and whole == repaired
    assert any(reading != whole for reading in damaged), "the damage should be noticed"
    assert sum("blocks" in reading for reading in damaged) > ROUNDS / 10, "much should be readable"
