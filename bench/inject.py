"""What --inject costs a target: for a pair beside the peers, on loaded servers, and in pauses."""

import contextlib
import statistics
import subprocess
import time

from timing import (HEAPTAP, PEERS, TURNS, fail, heading, memleak, private_libc, program, running,
                    scratch, show, tracing)

# The sampling rates need this long to fall from "every call".
SETTLING_SECONDS = 1
# Whole periods of the sampler, so that no window can fall between its samples.
WINDOW_SECONDS = 0.25


@contextlib.contextmanager
def injected(pid):
    with running(HEAPTAP, "attach", "--inject", "--no-leak-check", "-qo", scratch() / "bench.heap",
                 pid, stderr=subprocess.PIPE) as tracer:
        if "tracing" not in (line := tracer.stderr.readline()):
            fail(line)
        yield
        if tracer.poll() is not None:
            fail(tracer.stderr.read())


def heaptrack(pid):
    return tracing(["heaptrack", "-o", scratch() / "heaptrack", "-p", pid], "injection finished")


def ask(process):
    """The figures that a program of the benchmark prints for the time since it was last asked."""
    print(file=process.stdin, flush=True)
    return [float(word) for word in process.stdout.readline().split()] or fail("a program ended")


def windows(process, count, seconds=WINDOW_SECONDS):
    ask(process)
    return [time.sleep(seconds) or ask(process) for _ in range(count)]


def pair_ns(threads, attached):
    """A pair's CPU time in one process, before and under a tracer."""
    with running("env", f"LD_LIBRARY_PATH={private_libc().parent}", program("steady_pairs"),
                 threads) as target:
        [before] = min(windows(target, 3))
        with attached(target.pid):
            time.sleep(SETTLING_SECONDS)
            [under] = min(windows(target, 3))
    return before, under


def pair_ns_if_it_survives(threads, name, attached):
    """A peer that calls into a thread inside malloc may kill the target; heaptap never may."""
    for _ in range(3):
        try:
            return pair_ns(threads, attached)
        except BrokenPipeError:
            if attached is injected:
                break
            print(f"  The target died under {name}. Trying again.")
    fail(f"the target died under {name}")


def time_pairs():
    rivals = {"heaptap --inject": injected, "heaptrack -p": heaptrack,
              **({"memleak": memleak} if PEERS else {})}
    for threads in 1, 16:
        runs = {name: [] for name in rivals}
        for _ in range(TURNS):
            for name, attached in rivals.items():
                runs[name].append(pair_ns_if_it_survives(threads, name, attached))
        untraced = min(before for each in runs.values() for before, _ in each)
        added = {name: min(under for _, under in each) - untraced for name, each in runs.items()}

        heading(f"CPU time added to a malloc/free pair of {untraced:.1f} ns; threads: {threads}")
        for name, ns in added.items():
            show(name, ns, "ns")
        for name, target in ("heaptrack -p", 40), ("memleak", 1000):
            if name in added:
                show(f"{name} / heaptap", added[name] / added["heaptap --inject"], "x",
                     at_least=target)


def show_ratios(label, ratios, **target):
    low, middle, high = (100 * ratio for ratio in statistics.quantiles(ratios))
    show(f"{label} (quartiles {low:.0f}, {high:.0f})", middle, "%", **target)


def time_server(name, command, socket):
    """Each traced second is compared with the untraced seconds before and after it."""
    with running(*command, cwd=scratch()) as server:
        if not any("ready to accept conn" in line.lower() for line in server.stdout):
            fail(f"{name} did not start")
        while not socket.exists():
            time.sleep(0.01)
        with running(program("redis_load"), socket) as load:
            time.sleep(SETTLING_SECONDS)
            untraced, traced = windows(load, 1, 1), []
            for _ in range(5 * TURNS):
                with injected(server.pid):
                    time.sleep(SETTLING_SECONDS)
                    traced += windows(load, 1, 1)
                untraced += windows(load, 1, 1)

    def ratios(figure):
        return [2 * under[figure] / (before[figure] + after[figure])
                for under, before, after in zip(traced, untraced, untraced[1:])]

    rate, p99 = map(statistics.median, zip(*untraced))
    heading(f"{name} at full load: {rate:,.0f} requests a second, and a p99 of {p99:,.0f} us")
    show_ratios("throughput with --inject", ratios(0), at_least=98)
    show_ratios("p99 with --inject", ratios(1), at_most=110)


def time_servers():
    socket = scratch() / "redis"
    time_server("redis", ["redis-server", "--port", 0, "--unixsocket", socket, "--save", ""],
                socket)
    socket = scratch() / "store"
    time_server("A C++ server of four threads", [program("store_server"), socket], socket)


def pauses_ms(threads):
    with running(program("pauses"), threads) as target:
        ask(target)
        with injected(target.pid):
            going_in = ask(target)
        return going_in + ask(target)


def time_pauses():
    for threads, target in (10, 2), (1000, None):
        going_in, coming_out = zip(*(pauses_ms(threads) for _ in range(3 * TURNS)))
        heading(f"Pauses of a process with {threads:,} threads")
        show("going in, the median", statistics.median(going_in), "ms")
        show("coming out, the median", statistics.median(coming_out), "ms")
        show(f"the longest of {6 * TURNS}", max(going_in + coming_out), "ms", at_most=target)


PARTS = {"inject-pair": time_pairs, "inject-servers": time_servers, "inject-pauses": time_pauses}
