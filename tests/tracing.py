"""What the tests of tracing share: the allocators, marked blocks, and a server to attach to."""

import contextlib
import functools
import json
import os
import pathlib
import signal
import subprocess

import pytest

import harness
from harness import BUILD, HEAPTAP, build_once, execute, program

LIBRARIES = pathlib.Path("/usr/lib/x86_64-linux-gnu")
LINK_FLAGS = {
    "glibc": (),
    "jemalloc": ("-ljemalloc",),
    "tcmalloc": ("-ltcmalloc_minimal",),
    "mimalloc": ("-lmimalloc",),
}
MARKED_BYTES = 13  # as in programs/marked.h
needs_grandchildren = pytest.mark.skipif(
    [int(part) for part in os.uname().release.split(".")[:2]] < [6, 12], reason="needs Linux 6.12")


def linked_with(allocator, source):
    return program(source, "-Wl,--no-as-needed", *LINK_FLAGS[allocator])


def marked(process, histogram="allocation"):
    """How many marked blocks a process allocated, or freed."""
    bins = process["histograms"][histogram]
    return sum(row["count"] for row in bins if row["from"] == MARKED_BYTES)


def all_marked(report):
    return [marked(process) for process in report["processes"]]


def only_process(report):
    assert report["complete"], report["losses"]
    (process,) = report["processes"]
    return process


def figures(process):
    """Every total and every bin, in one flat dictionary without the zeros."""
    flat = {name: value for name, value in process["totals"].items()
            if not (name.startswith("lost_") and value is None)}  # only a scan measures these
    for name, bins in process["histograms"].items():
        flat.update({(name, row["from"]): row["count"] for row in bins})
    return {name: value for name, value in flat.items() if value != 0}


def added(process, baseline):
    """The figures of a process, less those of one that only started and ended."""
    more, less = figures(process), figures(baseline)
    return {name: more.get(name, 0) - less.get(name, 0) for name in {*more, *less}
            if more.get(name) != less.get(name)}


def books(text):
    return figures(json.loads(text))


def go_program():
    output = BUILD / "programs" / "pure"
    return build_once(output, "env", "CGO_ENABLED=0", f"GOCACHE={BUILD}/go-cache", "go", "build",
                      "-o", output, harness.PROGRAMS / "pure.go")


def program32():
    return program("idle32.S", "-m32", "-nostdlib", "-static")


class Server:
    """A running programs/prefork.c. Its pid is the one that it knows itself by."""

    def __init__(self, spawn, *launcher, path=None, **options):
        self.process = spawn(*launcher, path or program("prefork.c"), **options)
        self.pid = int(self.process.stdout.readline())

    def do(self, order):
        print(order, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())


def server_under_run(spawn, *flags, **options):
    return Server(spawn, HEAPTAP, "run", "-o", "trace.heap", *flags, "--",
                  stderr=subprocess.PIPE, **options)


def finish(tracer, profile="trace.heap", stop=signal.SIGINT):
    """Stops `heaptap attach` unless stop is None, and returns its JSON report."""
    if stop:
        tracer.send_signal(stop)
    _, errors = tracer.communicate(timeout=60)
    assert tracer.returncode == 0, errors
    return harness.report(profile)


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    yield
    process.send_signal(signal.SIGCONT)


def children(pid):
    return [int(child) for child in
            pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def open_files(pid):
    """Where each link in /proc/PID/fd leads, of a process that may be closing some."""
    files = {}
    for link in pathlib.Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[link] = os.readlink(link)
    return files


def open_perf_events(pid):
    return list(open_files(pid).values()).count("anon_inode:[perf_event]")


@functools.cache
def libc_offsets():
    """In Debian's libc a function's address is its offset in the file."""
    symbols = execute("nm", "-D", "--without-symbol-versions", LIBRARIES / "libc.so.6").stdout
    return [int(line.split()[0], 16) for line in symbols.splitlines()
            if line.endswith((" malloc", " free"))]


def takes_traps(pid):
    """Whether malloc or free has a breakpoint in this process, which is what slows it down."""
    maps = pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines()
    base = next(int(line.split("-")[0], 16) for line in maps if line.endswith("/libc.so.6"))
    original = (LIBRARIES / "libc.so.6").read_bytes()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for offset in libc_offsets():
            memory.seek(base + offset)
            if memory.read(16) != original[offset:offset + 16]:
                return True
    return False
