"""Scans of Python: its pools, its types and its variables."""

import gzip
import os
import pathlib
import zlib

import pytest

import pythons
from books import scan
from harness import PROGRAMS, execute, heaptap
from root_places import needs_registers

pytestmark = needs_registers


def ask(target, request):
    print(request, file=target.stdin, flush=True)
    return int(target.stdout.readline())


def start(spawn, python=pythons.OWN, **environment):
    target = spawn(*pythons.command(python), "-SB", PROGRAMS / "python_heap.py",
                   env={**os.environ, **environment})
    assert target.stdout.readline()
    return target


def by_name(groups):
    return {group["name"]: group for group in groups}


def assert_filled(found):
    kinds, holders = by_name(found["kinds"]), by_name(found["holders"])
    assert [kinds[name]["blocks"] for name in ("Order", "Slotted", "Ring")] == [10000, 7000, 3000]
    assert holders["__main__.orders"]["blocks"] >= 2 * 10000
    assert holders["__main__.by_name"]["blocks"] >= 2 * 1000
    # In 3.9 a function keeps its last frame, with stale pointers that may claim a few objects.
    assert holders["__main__.Registry"]["blocks"] >= 6900
    assert holders["__main__.remembered"]["blocks"] >= 990
    assert holders["locals of serve()"]["blocks"] >= 5000
    assert holders["Python's garbage collector"]["blocks"] >= 2990


@pytest.mark.parametrize("python", pythons.ALL)
def test_objects_are_counted_by_type_and_variable(spawn, python):
    target = start(spawn, python)
    uncounted = ask(target, "rest") - scan(target.pid)["blocks"]
    own_count, found = ask(target, "fill"), scan(target.pid)
    assert_filled(found)
    # Python leaves out the few blocks that it takes straight from malloc.
    assert abs(own_count - found["blocks"] - uncounted) <= 10
    assert (found["lost_blocks"], found["unsure_blocks"]) == (0, 0)


@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_objects_with_a_forgotten_reference_are_lost(spawn, python):
    target = start(spawn, python)
    ask(target, "lose")
    found = scan(target.pid)
    assert 970 <= by_name(found["kinds"])["complex"]["lost_blocks"] == found["lost_blocks"] <= 1000


def test_objects_from_malloc_are_named_too(spawn):
    target = start(spawn, PYTHONMALLOC="malloc")
    ask(target, "fill")
    assert_filled(scan(target.pid))


@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_a_busy_interpreter_has_no_false_leak(spawn, python):
    target = start(spawn, python)
    ask(target, "churn")
    assert [scan(target.pid)["lost_blocks"] for _ in range(2)] == [0, 0]


def test_a_core_gives_the_same_names_and_none_of_the_data(spawn):
    target = start(spawn)
    ask(target, "fill")
    execute("gcore", "-o", "core", target.pid)
    assert_filled(scan(f"core.{target.pid}", "-o", "scan.heap"))
    outputs = [zlib.decompress(pathlib.Path("scan.heap").read_bytes()[20:])]
    for form in "text", "json", "html", "folded", "pprof":
        data = heaptap("report", "scan.heap", "--format", form, text=False).stdout
        outputs.append(gzip.decompress(data) if form == "pprof" else data)
    for data in outputs:
        assert b"__main__.orders" in data and b"hunter2" not in data
