"""Drives tests/programs/root_places.c."""

import os
import pathlib

import pytest

from harness import IS_ROOT, program, wait_until

LOST_BYTES = 5000
KERNEL = tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2])

needs_registers = pytest.mark.skipif(
    not (IS_ROOT and KERNEL >= (5, 15) and os.path.exists("/sys/kernel/btf/vmlinux")),
    reason="a blocked thread's registers need root, Linux 5.15 and BTF")


def thread_states(pid):
    return {stat.read_text().rpartition(") ")[2][0]
            for stat in pathlib.Path(f"/proc/{pid}/task").glob("*/stat")}


def start_places(spawn, place, path=None, **options):
    flags = ["-DWITH_EPOLL"] if place == "epoll" else []
    target = spawn(path or program("root_places.c", "-Wl,-z,now", *flags), place, **options)
    assert target.stdout.readline() == "ready\n"
    wait_until(lambda: place == "running-vector" or thread_states(target.pid) == {"S"})
    return target


def assert_only_the_lost_is_lost(found):
    assert (found["lost_blocks"], found["unsure_blocks"]) == (1, 0)
    assert found["lost_bytes"] >= LOST_BYTES
