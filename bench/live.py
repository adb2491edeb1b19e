"""Times serve and top on a process with many distinct stacks. It needs root."""

import contextlib
import os
import pathlib
import pty
import re
import select
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import timing
from reports import MANY, many_stacks
from timing import HEAPTAP, cpu_seconds, heading, running, scratch, show

CHILDREN = 300
TRACE_SECONDS = 10
WATCH_SECONDS = 10


def waiting_target():
    return running(*many_stacks().command, "wait")


def allocate_once_traced(target):
    maps = pathlib.Path(f"/proc/{target.pid}/maps")
    time.sleep(2)
    print(file=target.stdin, flush=True)
    target.stdout.readline()
    if "[uprobes]" not in maps.read_text():
        timing.fail("tracing had not begun")


@contextlib.contextmanager
def serving(target):
    """Yields a function that times a request for a path."""
    with running(HEAPTAP, "serve", "--listen", "0", "--max-overhead", "none", str(target.pid),
                 stderr=subprocess.PIPE) as server:
        address = re.search(r"http://[\d.:]+", server.stderr.readline())[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def request_seconds(path):
            start = time.perf_counter()
            with opener.open(address + path) as reply:
                reply.read()
            return time.perf_counter() - start

        yield request_seconds


def time_serve():
    heading("serve")
    with waiting_target() as target, serving(target) as request, ThreadPoolExecutor() as pool:
        show("a scrape of one process", 1000 * request("/metrics"), "ms")
        show("pprof of an idle process, beyond its time",
             request("/debug/pprof/heap?seconds=1") - 1, "s")
        trace = pool.submit(request, f"/debug/pprof/heap?seconds={TRACE_SECONDS}")
        allocate_once_traced(target)
        show(f"the same with {MANY}", trace.result() - TRACE_SECONDS, "s")
    script = f"for _ in $(seq {CHILDREN}); do sleep 600 & done; echo; wait"
    with running("sh", "-c", script) as parent:
        parent.stdout.readline()
        with serving(parent) as request:
            show(f"a scrape of {CHILDREN} processes", 1000 * request("/metrics"), "ms")
            show("one that shares that reading", 1000 * request("/metrics"), "ms")


def watch(screen, seconds, until=None):
    """Reads the screen for so long, or until it shows some bytes. Returns the time taken."""
    start = time.perf_counter()
    while select.select([screen], [], [], max(0, start + seconds - time.perf_counter()))[0]:
        drawn = os.read(screen, 65536)
        if until and until in drawn:
            break
    return time.perf_counter() - start


def time_top():
    heading(f"top, with {MANY}")
    screen, terminal = pty.openpty()
    with waiting_target() as target, running(
            HEAPTAP, "top", "--quiet", "--max-overhead", "none", "-o", scratch() / "top.heap",
            str(target.pid), stdin=terminal, stdout=terminal, stderr=terminal,
            env={"TERM": "xterm", "COLUMNS": "160", "LINES": "24"}) as top:
        allocate_once_traced(target)
        watch(screen, WATCH_SECONDS)
        before = cpu_seconds(top.pid)
        watch(screen, WATCH_SECONDS)
        for name, start, end in zip(["all threads", "the tracing thread"], before,
                                    cpu_seconds(top.pid)):
            show(f"share of a core, {name}", 100 * (end - start) / WATCH_SECONDS, "%")
        os.write(screen, b"3")
        show("sorting by another column", 1000 * watch(screen, WATCH_SECONDS, until=b"*"), "ms")


if __name__ == "__main__":
    if os.geteuid():
        print("\nRun it as root to time serve and top too.")
    else:
        time_serve()
        time_top()
