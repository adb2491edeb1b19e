"""explain names each allocator's own way to return free pages, and that way works."""

import ctypes.util
import platform

import pytest

from harness import execute, program
from heaps import MIB, Target


def library(name):
    if name != "scudo":
        return ctypes.util.find_library(name)
    file = f"libclang_rt.scudo_standalone-{platform.machine()}.so"
    return execute("clang", f"-print-file-name={file}").stdout.strip()


def freed_heap(spawn, name, **environment):
    """jemalloc would return the pages by itself, at a pace that depends on the machine's."""
    return Target(spawn, "64 keep_last", LD_PRELOAD=library(name), MALLOC_CONF="dirty_decay_ms:-1",
                  **environment)


@pytest.mark.parametrize("name, call", [
    ("jemalloc", 'mallctl("arena.4096.purge")'),
    ("tcmalloc_minimal", "MallocExtension_ReleaseFreeMemory()"),
])
def test_the_named_call_returns_the_free_pages(spawn, name, call):
    target = freed_heap(spawn, name)
    assert call in " ".join(target.text().split())
    assert target.explain()["ledger"]["heap_free"] > 60 * MIB
    target.ask("t")
    assert target.explain()["ledger"]["heap_free"] < 12 * MIB


@pytest.mark.parametrize("name, settings", [
    ("tcmalloc_minimal", {"TCMALLOC_AGGRESSIVE_DECOMMIT": "1"}),
])
def test_the_named_setting_returns_the_free_pages(spawn, name, settings):
    text = freed_heap(spawn, name).text()
    assert all(f"{key}={value}" in text for key, value in settings.items())
    assert freed_heap(spawn, name, **settings).explain()["ledger"]["heap_free"] < 12 * MIB


def test_musl_is_said_to_have_no_trim(spawn):
    target = Target(spawn, "64 keep_one_large_in_16", program("heap_shapes.c", compiler="musl-gcc"))
    assert "musl has no trim" in " ".join(target.text().split())


@pytest.mark.parametrize("marker", ["mallctl", "tc_malloc"])
def test_an_unknown_version_gives_null_and_a_reason(spawn, marker):
    impostor = program("bump_allocator.c", "-shared", "-fPIC", f"-Wl,--defsym={marker}=malloc")
    target = Target(spawn, "1 live", LD_PRELOAD=str(impostor))
    memory = target.explain()
    assert memory["heap_obstacle"] == "layout"
    assert set(memory["mallinfo"].values()) == {None}
    assert "does not recognise this version" in " ".join(target.text().split())
