"""Damaged heaps of each allocator, under ASan and UBSan. FUZZ_SEED and FUZZ_ROUNDS give more."""

import ctypes.util
import json
import os
import signal

import pytest

from books import Bookkeeper, scudo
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
    "mimalloc": preloaded("mimalloc"),
    "scudo": lambda spawn: Bookkeeper(spawn, **scudo()),
}


def fuzz(pid, *arguments):
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)
    result = execute(BUILD / "fuzz-heap", pid, SEED, ROUNDS, *arguments, timeout=60 + ROUNDS)
    whole, *damaged, repaired = map(json.loads, result.stdout.splitlines())
    assert whole["exact"] and whole == repaired
    assert any(reading != whole for reading in damaged), "the damage should be noticed"
    assert sum("blocks" in reading for reading in damaged) > ROUNDS / 10, "much should be readable"


@pytest.mark.parametrize("allocator", TARGETS)
def test_damage_gives_an_obstacle_or_part_of_the_heap(spawn, allocator):
    target = TARGETS[allocator](spawn)
    target.ask("fill 300", "end")
    fuzz(target.pid)


def test_damage_to_pythons_pools(spawn):
    target = spawn("/usr/bin/python3", "-Sc", "print(flush=True); input()")
    target.stdout.readline()
    fuzz(target.pid, 16384)
