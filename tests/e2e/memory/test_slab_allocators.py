"""The readers of jemalloc and tcmalloc, against a program's books and the allocator's own."""

import pathlib
import subprocess

import pytest

from books import Bookkeeper, assert_churn_is_no_leak, assert_scan_is_exact, scan
from harness import attach, execute, needs_root, program, wait_until
from heaps import explain, from_debian, with_other_glibc
from tracing import finish, only_process

LIBRARIES = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}


def newer_tcmalloc():
    library = from_debian("trixie", "libtcmalloc-minimal4t64", LIBRARIES["tcmalloc"])
    support = [execute("g++", f"-print-file-name={name}").stdout.strip()
               for name in ("libgcc_s.so.1", "libstdc++.so.6")]
    return {"path": with_other_glibc("own_books.c", "2.41"),
            "LD_PRELOAD": " ".join([library, *support])}


def stripped(*flags):
    return {"path": program("own_books.c", "-s", *flags, "-lm")}


BUILDS = {
    "jemalloc": lambda: {"LD_PRELOAD": LIBRARIES["jemalloc"]},
    "jemalloc 5.2": lambda: {
        "LD_PRELOAD": from_debian("bullseye", "libjemalloc2", LIBRARIES["jemalloc"])},
    "jemalloc for 57-bit addresses": lambda: {
        "LD_PRELOAD": from_debian("trixie", "libjemalloc2", LIBRARIES["jemalloc"])},
    "jemalloc without caches": lambda: {
        "LD_PRELOAD": LIBRARIES["jemalloc"], "MALLOC_CONF": "tcache:false,retain:false"},
    "jemalloc with large caches": lambda: {
        "LD_PRELOAD": LIBRARIES["jemalloc"],
        "MALLOC_CONF": "tcache_max:8388608,narenas:1,cache_oblivious:false"},
    "static jemalloc": lambda: stripped("-static", "-ljemalloc"),
    "tcmalloc": lambda: {"LD_PRELOAD": LIBRARIES["tcmalloc"]},
    "full tcmalloc": lambda: {"LD_PRELOAD": "libtcmalloc.so.4"},
    "tcmalloc 2.16": newer_tcmalloc,
    "static tcmalloc": lambda: stripped("-static", "-ltcmalloc_minimal", "-lstdc++"),
}


@pytest.mark.parametrize("build", BUILDS)
def test_figures_agree_with_both_books(spawn, build):
    target = Bookkeeper(spawn, **BUILDS[build]())
    before = explain(target.pid)["mallinfo"]
    books = target.ask("fill 4000", "end", "fill 1000")
    memory = explain(target.pid)
    figures = memory["mallinfo"]
    assert memory["exact"]
    assert figures["uordblks"] - before["uordblks"] == books["held_bytes"]
    if "static" not in build:
        assert figures["arena"] == books["heap_bytes"]
    if "used_bytes" in books:
        assert figures["uordblks"] == books["used_bytes"]


@pytest.mark.parametrize("version", ["jemalloc", "jemalloc 5.2"])
def test_a_cache_that_the_program_made_is_free(spawn, version):
    target = spawn(program("explicit_cache.c"), env=BUILDS[version]())
    used = []
    for _ in range(2):
        target.stdout.readline()
        used.append(explain(target.pid)["mallinfo"]["uordblks"])
        print(file=target.stdin, flush=True)
    assert used[0] == used[1]


@needs_root
@pytest.mark.parametrize("build", ["jemalloc", "jemalloc 5.2", "jemalloc for 57-bit addresses"])
def test_the_probes_know_the_sizes_of_blocks_from_before_the_attach(spawn, build):
    script = ("blocks = [bytearray(5000) for _ in range(1000)]\n"
              "print(flush=True); input(); del blocks; print(flush=True); input()")
    target = spawn("/usr/bin/python3", "-Sc", script, env=BUILDS[build]())
    target.stdout.readline()
    tracer = attach(spawn, target.pid, "--max-overhead", "none")
    print(file=target.stdin, flush=True)
    target.stdout.readline()
    assert only_process(finish(tracer))["unmatched_bytes"] == pytest.approx(1000 * 5120, rel=0.01)


@needs_root
@pytest.mark.parametrize("build", BUILDS)
def test_a_scan_is_exact(spawn, build):
    assert_scan_is_exact(Bookkeeper(spawn, **BUILDS[build]()))


@needs_root
@pytest.mark.parametrize("allocator", LIBRARIES)
def test_churn_is_no_leak(spawn, allocator):
    target = Bookkeeper(spawn, LD_PRELOAD=LIBRARIES[allocator])
    target.ask("fill 1000", "churn")
    assert [target.scan("--stop")["lost_blocks"] for _ in range(5)] == [0] * 5
    assert_churn_is_no_leak(target, scans=1)


@needs_root
def test_redis_has_no_false_leak(spawn):
    server = spawn("redis-server", "--port", 0, "--unixsocket", "socket", "--save", "",
                   stdout=subprocess.DEVNULL)
    wait_until(pathlib.Path("socket").exists)
    load = ["redis-benchmark", "-s", "socket", "-r", 20000, "-P", 16, "-t", "set,lpush,sadd,hset"]
    execute(*load, "-n", 20000)
    idle = scan(server.pid)
    assert idle["blocks"] > 20000 and idle["lost_blocks"] == 0
    info = execute("redis-cli", "-s", "socket", "info", "memory").stdout
    figures = dict(line.split(":") for line in info.splitlines() if ":" in line)
    assert idle["bytes"] == pytest.approx(int(figures["used_memory"]), rel=0.1)
    spawn(*load, "-l", stdout=subprocess.DEVNULL)
    assert scan(server.pid)["lost_blocks"] == 0
