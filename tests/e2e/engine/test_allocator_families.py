"""Allocators with entry points of their own kind: other names, other arguments, or ifuncs."""

import os

import pytest

from harness import PROGRAMS, needs_root, program, trace
from sites import functions, of_size
from tracing import marked, only_process

SHARED = ("-shared", "-fPIC")
FAMILIES = {
    "snmalloc": lambda: str(program("family_stand_ins.c", *SHARED, "-DSNMALLOC")),
    "rpmalloc": lambda: str(program("family_stand_ins.c", *SHARED)),
    "tbbmalloc": lambda: "-ltbbmalloc",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_entry_point_of_a_family(engine, family):
    path = program("families.cc", "-Wl,--no-as-needed", FAMILIES[family]())
    document, result = trace(path, family, engine=engine)
    process = only_process(document)
    assert marked(process) == marked(process, "free") == int(result.stdout) > 0
    assert process["totals"]["unmatched_frees"] == 0
    assert engine == "preload" or process["allocator"] == family


def test_a_family_that_is_built_in(engine):
    path = program("families.cc", "-rdynamic", "-DSNMALLOC", "-xc",
                   str(PROGRAMS / "family_stand_ins.c"))
    document, _ = trace(path, "snmalloc", engine=engine)
    if engine == "bpf":
        assert marked(only_process(document)) == 3
    else:
        assert document["losses"] == {"entry_unprobed": 1} and not document["complete"]


@needs_root
def test_the_containers_of_tbb():
    process = only_process(trace(program("tbb_containers.cc", "-ltbb"))[0])
    assert marked(process) == 100
    assert "main" in functions(of_size(process, 13))


@pytest.mark.parametrize("flags", [(), ("--stacks", "none"), ("--sample", "512K")])
def test_preloading_cannot_follow_tbb_into_a_library_that_it_opens(flags):
    document, _ = trace(program("tbb_containers.cc", "-ltbb"), engine="preload", flags=flags)
    assert document["losses"] == {"entry_unprobed": 1} and not document["complete"]


def test_tbb_in_place_of_malloc(engine):
    document, _ = trace(program("lives.c"), "coroutine", 5, engine=engine,
                        env={**os.environ, "LD_PRELOAD": "libtbbmalloc_proxy.so.2"})
    process = only_process(document)
    assert (process["allocator"], marked(process), marked(process, "free")) == (
        "tbbmalloc", 100, 99)


def trace_ifuncs(engine, prefix, *flags, binding="lazy"):
    library = program("ifunc_allocator.c", *SHARED, "-s", f'-DPREFIX="{prefix}"', *flags)
    names = (f"-D{name}={prefix}{name}" for name in ("malloc", "calloc", "realloc", "free"))
    lives = program("lives.c", *names, f"-Wl,--no-as-needed,-z,{binding}", str(library))
    return trace(lives, "coroutine", 5, engine=engine)[0]


@pytest.mark.parametrize("prefix, level, binding", [
    ("", "-O2", "lazy"), ("", "-O0", "lazy"), ("mi_", "-O2", "lazy"), ("mi_", "-O2", "now")])
def test_entry_points_that_are_ifuncs(engine, prefix, level, binding):
    process = only_process(trace_ifuncs(engine, prefix, level, binding=binding))
    assert (marked(process), marked(process, "free")) == (100, 99)


def test_a_resolver_that_cannot_be_read(engine):
    document = trace_ifuncs(engine, "mi_", "-DBY_TABLE")
    if engine == "preload":
        assert marked(only_process(document)) == 100
    else:
        assert document["losses"] == {"entry_unprobed": 4} and not document["complete"]
