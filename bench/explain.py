"""What reading a process's memory costs: heaptap's time, and the target's latency."""

import contextlib
import csv
import os
import pathlib
import resource
import subprocess
import threading
import time

from timing import (HEAPTAP, ROOT, best_in_turns, cpu_seconds, fail, heading, output_of, running,
                    scratch, show)

GIB = float(os.environ.get("GIB") or 1)
TRACE_SECONDS = 10
HEAPS = {
    "small blocks, all live": "live",
    "mixed sizes, half freed": "mixed",
    "small blocks, half freed at random": "bins",
    "the same, in fastbins": "fastbins",
    "direct and malloc's mappings": "large",
}


@contextlib.contextmanager
def heap(shape, mib):
    program = scratch() / "heap_shapes"
    if not program.exists():
        output_of("gcc", "-O2", "-fno-builtin", "-D_GNU_SOURCE", "-pthread", "-o", program,
                  ROOT / "tests" / "programs" / "heap_shapes.c")
    with running(program, mib, shape) as process:
        print("m", end="", file=process.stdin, flush=True)
        process.stdout.readline()
        yield process.pid


def rss_gib(pid):
    pages = int(pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**30


def explain_seconds(pid):
    """CPU time, which is also its wall time on a quiet machine."""
    process = subprocess.Popen([HEAPTAP, "explain", str(pid)], stdout=subprocess.DEVNULL)
    usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def time_explain():
    heading(f"explain, on heaps of {GIB:g} GiB")
    for name, shape in HEAPS.items():
        with heap(shape, int(GIB * 1024)) as pid:
            seconds = best_in_turns({name: lambda: explain_seconds(pid)})[name]
            show(name, seconds / rss_gib(pid), "s/GiB", at_most=1)


def redis_p99_ms(socket, meanwhile=None):
    done = threading.Event()

    def repeat():
        while meanwhile and not done.wait(0.1):
            meanwhile()

    thread = threading.Thread(target=repeat)
    thread.start()
    table = output_of("redis-benchmark", "-s", socket, "--csv", "-c", "10", "-n", "300000",
                      "-r", "1000000", "-d", "200", "-t", "set")
    done.set()
    thread.join()
    return float(next(csv.DictReader(table.splitlines()))["p99_latency_ms"])


def time_server():
    heading("a busy redis-server on glibc's malloc, with explain run again and again, 0.1 s apart")
    socket = str(scratch() / "redis")
    with running("redis-server", "--port", 0, "--unixsocket", socket, "--save", "",
                 "--logfile", os.devnull, cwd=scratch(),
                 env={**os.environ, "LD_PRELOAD": "libc.so.6"}) as server:
        while not os.path.exists(socket):
            if server.poll() is not None:
                fail("redis-server did not start")
            time.sleep(0.01)
        if "mallinfo" not in output_of(HEAPTAP, "explain", str(server.pid)):
            fail("redis-server does not use glibc's malloc")
        redis_p99_ms(socket)
        p99 = best_in_turns({
            "alone": lambda: redis_p99_ms(socket),
            "read": lambda: redis_p99_ms(socket, lambda: explain_seconds(server.pid)),
        })
        show(f"p99 alone, at {rss_gib(server.pid) * 1024:.0f} MiB", p99["alone"], "ms")
        show("p99 added", p99["read"] - p99["alone"], "ms")


def time_sampling():
    heading(f"sampling, over {TRACE_SECONDS} s of attach to an idle process")
    for mib in (32, int(GIB * 1024)):
        with heap("bins", mib) as pid, running(HEAPTAP, "attach", pid, "-o", os.devnull,
                                               stderr=subprocess.PIPE) as tracer:
            tracer.stderr.readline()
            all_before, first_before = cpu_seconds(tracer.pid)
            time.sleep(TRACE_SECONDS)
            all_after, first_after = cpu_seconds(tracer.pid)
            share = (all_after - all_before - (first_after - first_before)) / TRACE_SECONDS
            show(f"share of a core, fragmented heap of {mib} MiB", 100 * share, "%", at_most=2)


if __name__ == "__main__":
    time_explain()
    time_server()
    if os.geteuid() == 0:
        time_sampling()
