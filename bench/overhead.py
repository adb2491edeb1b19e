"""What tracing with BPF costs a target, beside the least that it could cost and the peers."""

import contextlib
import functools
import json
import os
import pathlib
import re
import subprocess
import sys
import time

import inject
from timing import (BUILD, HEAPTAP, PEERS, TURNS, Workload, best_in_turns, fail, heading,
                    heaptap_run, loop, memleak, output_of, private_libc, program, real_programs,
                    running, scratch, show, target_seconds, tracing, wall_seconds)

PAIRS = 100_000
ALLOCATORS = {
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": "libmimalloc.so.2",
}
NO_STACKS = ("--stacks", "none")
# heaptap's job with --stacks none: totals, both histograms, and a table of live blocks.
BPFTRACE_SCRIPT = """
BEGIN { print("ready"); }
uprobe:LIBC:malloc { @size[tid] = arg0; }
uretprobe:LIBC:malloc {
  $size = @size[tid]; @live[retval] = $size; @allocated = sum($size); @sizes = hist($size);
}
uprobe:LIBC:free /@live[arg0]/ {
  $size = @live[arg0]; @freed = sum($size); @free_sizes = hist($size); delete(@live[arg0]);
}
"""


def floor(pid):
    return tracing([BUILD / "floor", private_libc(), pid], "ready")


def bpftrace(pid):
    script = BPFTRACE_SCRIPT.replace("LIBC", str(private_libc()))
    return tracing([f"{PEERS}/bpftrace", "-p", pid, "-e", script], "ready")


def timer(workload, launcher=(), attached=None):
    return functools.partial(target_seconds, workload, launcher, attached)


def time_loop():
    glibc = loop(PAIRS)
    rivals = {
        "three empty probes (the floor)": (glibc, (), floor),
        "heaptap, glibc": (glibc, heaptap_run(*NO_STACKS)),
        "heaptap, glibc, with stacks": (glibc, heaptap_run()),
        **{f"heaptap, {name}": (loop(PAIRS, library), heaptap_run(*NO_STACKS))
           for name, library in ALLOCATORS.items()},
        **({"memleak": (glibc, (), memleak), "bpftrace": (glibc, (), bpftrace)} if PEERS else {}),
    }
    best = best_in_turns({name: timer(*how) for name, how in rivals.items()}, 2 * TURNS)
    added = {name: best[name] - target_seconds(how[0]) for name, how in rivals.items()}
    least, plain, with_stacks, *_ = added.values()

    heading("Time added to a malloc/free pair; heaptap has --stacks none unless it says otherwise")
    for name, seconds in added.items():
        show(name, seconds / PAIRS * 1e9, "ns")
    show("heaptap / floor", plain / least, "x", at_most=1.2)
    show("heaptap with stacks / floor", with_stacks / least, "x", at_most=1.35)
    if PEERS:
        show("memleak / floor: the most that probes allow", added["memleak"] / least, "x")
        show("memleak / heaptap", added["memleak"] / plain, "x", at_least=2)
        show("bpftrace / heaptap", added["bpftrace"] / plain, "x", at_least=2)
        show("memleak / heaptap with stacks", added["memleak"] / with_stacks, "x", at_least=2)


def last_report():
    return json.loads(output_of(HEAPTAP, "report", scratch() / "bench.heap", "--format", "json"))


def time_real_programs():
    for workload in real_programs(0.4):
        rivals = {"untraced": timer(workload), "heaptap": timer(workload, heaptap_run())}
        if PEERS:
            rivals["memleak"] = timer(workload, attached=memleak)
        best = best_in_turns(rivals)
        report = last_report()
        allocations = report["processes"][-1]["totals"]["allocations"]

        heading(f"{workload.name}, with stacks: {allocations:,} allocations, "
                f"losses: {report['losses'] or 'none'}")
        for name, seconds in best.items():
            show(name, seconds, "s")
        if PEERS:
            added = {name: seconds - best["untraced"] for name, seconds in best.items()}
            show("time added: memleak / heaptap", added["memleak"] / added["heaptap"], "x",
                 at_least=2)


def time_starts():
    children = 200
    true = Workload("true", ["true"])
    shell = Workload("sh", ["sh", "-c", f"for i in $(seq {children}); do /bin/true; done"])
    best = best_in_turns({
        "true": functools.partial(wall_seconds, true, heaptap_run()),
        "untraced": timer(shell),
        "traced": timer(shell, heaptap_run()),
    })
    heading("Starting")
    show("heaptap run -- true", best["true"], "s", at_most=0.2)
    show("added to a short child", (best["traced"] - best["untraced"]) / children * 1e3, "ms",
         at_most=5)


def attach_to_crowd(workers):
    """Seconds to attach, nanoseconds for a pair in the oldest process, and seconds to let go."""
    script = (f"for i in $(seq {workers}); do sleep 600 & done; echo; read -r _;"
              f"exec {program('pairs')} {5 * PAIRS}")
    with running("sh", "-c", script) as master:
        master.stdout.readline()
        start = time.perf_counter()
        with subprocess.Popen([HEAPTAP, "attach", str(master.pid), "--max-overhead", "none", "-qo",
                               scratch() / "bench.heap", *NO_STACKS],
                              stderr=subprocess.PIPE) as tracer:
            tracer.stderr.readline()
            joining = time.perf_counter() - start
            master.stdin.close()
            pair_ns = float(master.stdout.readline())
            start = time.perf_counter()
            tracer.terminate()
        leaving = time.perf_counter() - start
    return joining, pair_ns, leaving


def time_crowds():
    for workers in 1, 100, 300:
        joining, pair_ns, leaving = attach_to_crowd(workers)
        heading(f"A master with {workers} idle workers")
        show("attaching", joining, "s")
        show("a malloc/free pair in the master", pair_ns, "ns")
        show("letting go", leaving, "s")


def memory_while_holding(blocks, *flags):
    """Bytes of heaptap's maps, by the kernel's own account, and heaptap's peak RSS."""
    with subprocess.Popen([*heaptap_run(*flags), program("pairs"), str(blocks), "keep"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tracer:
        tracer.stdout.readline()
        folder = pathlib.Path(f"/proc/{tracer.pid}")
        maps = {}
        for descriptor in (folder / "fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                fields = dict(re.findall(r"^(\w+):\s+(\d+)$", descriptor.read_text(), re.MULTILINE))
                if "map_id" in fields:
                    maps[fields["map_id"]] = int(fields["memlock"])
        peak_kib = re.search(r"VmHWM:\s+(\d+)", (folder / "status").read_text())[1]
    if not last_report()["complete"]:
        fail("the counts were not complete")
    return sum(maps.values()), int(peak_kib) * 1024


def measure_memory():
    blocks = 10_000_000
    heading("Memory")
    show("a small target, --stacks none: maps and RSS",
         sum(memory_while_holding(1000, *NO_STACKS)) / 2**20, "MiB", at_most=32)
    kernel, own = memory_while_holding(blocks)
    show(f"maps, for each of {blocks:,} live blocks", kernel / blocks, "bytes", at_most=160)
    show("heaptap's own RSS, for each", own / blocks, "bytes")


PARTS = {"loop": time_loop, "real": time_real_programs, "start": time_starts,
         "crowd": time_crowds, "memory": measure_memory, **inject.PARTS}

if __name__ == "__main__":
    if os.geteuid():
        fail("it needs root")
    if unknown := set(sys.argv[1:]) - set(PARTS):
        fail(f"{', '.join(unknown)} is not one of: {', '.join(PARTS)}")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
