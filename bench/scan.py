"""How long `heaptap scan` takes beside LeakSanitizer's check, and how it grows with the heap."""

import contextlib
import json
import os
import pathlib
import subprocess
import time

from timing import HEAPTAP, ROOT, best_in_turns, fail, heading, output_of, running, scratch, show

LARGE_GIB = int(os.environ.get("GIB") or 10)


@contextlib.contextmanager
def heap(shape, mib, *flags):
    """Yields the running program, with the number of blocks that it has lost as `lost`."""
    program = scratch() / f"orders{len(flags)}"
    if not program.exists():
        output_of("g++", "-O2", "-g", *flags, "-o", program, ROOT / "bench/programs/orders.cc")
    with running(program, shape, mib, stderr=subprocess.DEVNULL) as process:
        process.lost = int(process.stdout.readline())
        yield process


def scan(target):
    """The seconds that a scan takes, and its peak memory as a share of the target's RSS."""
    start = time.perf_counter()
    with subprocess.Popen([HEAPTAP, "scan", str(target.pid), "--format", "json",
                           "--max-memory", "12G"], stdout=subprocess.PIPE) as scanner:
        output = scanner.stdout.read()
        peak_kib = os.wait4(scanner.pid, 0)[2].ru_maxrss
    seconds = time.perf_counter() - start
    found = json.loads(output)["processes"][0]["scan"]
    if not 0.97 * target.lost <= found["lost_blocks"] <= target.lost:
        fail(f"{found['lost_blocks']} blocks are called lost, of {target.lost}")
    pages = int(pathlib.Path(f"/proc/{target.pid}/statm").read_text().split()[1])
    return seconds, 1024 * peak_kib / (pages * os.sysconf("SC_PAGESIZE")), found["blocks"]


def sanitizer_seconds(target):
    print(file=target.stdin, flush=True)
    return float(target.stdout.readline())


def beside_leak_sanitizer():
    with heap("map", 1024) as plain, heap("map", 1024, "-fsanitize=leak") as sanitized:
        _, share, blocks = scan(plain)
        best = best_in_turns({"scan": lambda: scan(plain)[0],
                              "LeakSanitizer": lambda: sanitizer_seconds(sanitized)})
    heading(f"A hash map of 1 GiB, in {blocks:,} blocks")
    for name, seconds in best.items():
        show(name, seconds, "s")
    show("LeakSanitizer / scan", best["LeakSanitizer"] / best["scan"], "x", at_least=2)
    show("scan's memory / target's RSS", share, at_most=0.5)


def growth(shape):
    heading(f"A {shape} of 1 and of {LARGE_GIB} GiB")
    per_gib = []
    for gib in (1, LARGE_GIB):
        with heap(shape, 1024 * gib) as target:
            seconds, share, blocks = scan(target)
        per_gib.append(seconds / gib)
        show(f"{blocks:,} blocks", seconds, "s")
        show("scan's memory / target's RSS", share, at_most=0.5)
    show("time for each GiB, large / small", per_gib[1] / per_gib[0], "x", at_most=1.5)


if __name__ == "__main__":
    beside_leak_sanitizer()
    growth("map")
    growth("list")
