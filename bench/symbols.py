"""Symbol lookup beside libunwindstack and llvm-symbolizer. docs/symbols.md says how to run it."""

import glob
import gzip
import json
import lzma
import os
import pathlib
import random
import re
import shutil
import statistics
import subprocess
import time

from timing import HEAPTAP, TURNS, best_in_turns, fail, heading, output_of, scratch, show

ANDROID = os.environ.get("ANDROID")
PEERS = os.environ.get("PEERS")
UNWINDSTACK = pathlib.Path(PEERS, "unwindstack-lookup") if PEERS else None
SECONDS = 0.15
RANDOM_HITS = 30

TARGETS = {
    "not_present": 6, "find_single": 6, "find_single_many_times": 6, "find_multiple": 6,
    "miss_in_text": 6,
    "find_single_from_sorted": 4, "find_single_many_times_from_sorted": 4,
    "find_multiple_from_sorted": 2,
    "find_single_libpac": 10, "find_single_many_times_libpac": 10, "find_multiple_libpac": 2,
}


def bench(*arguments):
    return json.loads(output_of(HEAPTAP, "bench", "--format", "json", *arguments))["benchmarks"]


def unpacked(path):
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix)
    if not opener:
        return path
    copy = scratch() / path.stem
    with opener(path) as stream:
        copy.write_bytes(stream.read())
    return copy


def race(path, addresses, seconds=SECONDS, turns=TURNS):
    """Returns (ns, heap bytes) of heaptap and of the peer, for one open and these lookups."""
    listed = ",".join(addresses)

    def ours():
        [row] = bench(path, "--addresses", listed, "--min-time", f"{seconds}s")
        return row["open_and_lookup_ns"], row["AVG_ALLOCATED_BYTES"]

    def theirs():
        row = json.loads(output_of(UNWINDSTACK, path, listed, "--seconds", str(seconds)))
        return row["open_and_lookup_ns"], row["allocated_bytes"]

    results = [(ours(), theirs()) for _ in range(turns)]
    return min(pair[0] for pair in results), min(pair[1] for pair in results)


def text_section(path):
    fields = re.search(r"\.text +\w+ +(\w+) \w+ (\w+)", output_of("readelf", "-SW", path))
    start, size = (int(field, 16) for field in fields.groups())
    return range(start, start + size)


def random_addresses(path, count):
    return [hex(address) for address in random.Random(1).choices(text_section(path), k=count)]


def android_cases():
    heading("Open and look up: times faster than libunwindstack, and heap kept")
    ratios, files = {}, {}
    for row in bench("--android", ANDROID, "--min-time", "0"):
        name = row["name"].removeprefix("BM_symbol_")
        files[name] = unpacked(pathlib.Path(row["label"]))
        (ns, heap), (peer_ns, peer_heap) = race(files[name], row["addresses"].split(","))
        ratios[name] = peer_ns / ns
        show(name, ratios[name], "x", at_least=TARGETS.get(name, 2))
        show(f"  {ns / 1e3:,.1f} us to {peer_ns / 1e3:,.1f}; share of its heap",
             heap / peer_heap, "x", at_most=1)
    eight = [ratio for name, ratio in ratios.items() if not re.search("libpac|miss", name)]
    show("geometric mean of the eight", statistics.geometric_mean(eight), "x", at_least=10)
    random_single_hits(files["find_single_from_sorted"])


def random_single_hits(path):
    answers = output_of(HEAPTAP, "symbolize", path, *random_addresses(path, 2 * RANDOM_HITS))
    hits = [line.split()[0] for line in answers.splitlines() if not line.endswith("??")]
    results = [race(path, [hit], seconds=0.03, turns=1) for hit in hits[:RANDOM_HITS]]
    ns, peer_ns = (sum(result[side][0] for result in results) for side in (0, 1))
    show(f"mean of random single hits in {path.name}", peer_ns / ns, "x", at_least=2)


def seconds_on(input_path, *command):
    def measure():
        with open(input_path) as addresses:
            start = time.perf_counter()
            subprocess.run(command, stdin=addresses, stdout=subprocess.DEVNULL, check=True)
            return time.perf_counter() - start
    return measure


def listed_addresses(path, count):
    listed = scratch() / "addresses"
    listed.write_text("\n".join(random_addresses(path, count)) + "\n")
    return listed


def show_race(rivals, at_least):
    best = best_in_turns(rivals)
    ours = best.pop("heaptap")
    show("heaptap", ours * 1e3, "ms")
    for name, seconds in best.items():
        show(f"times faster than {name}", seconds / ours, "x", at_least=at_least)


def million_addresses(library):
    heading(f"A million random addresses in {library}, from start to exit")
    listed = listed_addresses(library, 1_000_000)
    rivals = {"heaptap": seconds_on(listed, HEAPTAP, "symbolize", "--no-demangle", library)}
    if UNWINDSTACK:
        rivals["libunwindstack"] = seconds_on(listed, UNWINDSTACK, library, "--names")
    if shutil.which("llvm-symbolizer"):
        rivals["llvm-symbolizer"] = seconds_on(
            listed, "llvm-symbolizer", "--no-demangle", "--no-inlines", "--obj", library)
    show_race(rivals, at_least=4)


def source_lines(path):
    heading(f"Lines and inlined frames at 10,000 random addresses in {path}")
    listed = listed_addresses(path, 10_000)
    rivals = {"heaptap": seconds_on(listed, HEAPTAP, "symbolize", "--lines", path)}
    if shutil.which("llvm-symbolizer"):
        rivals["llvm-symbolizer"] = seconds_on(listed, "llvm-symbolizer", "--obj", path)
    show_race(rivals, at_least=4)


def main():
    libraries = [os.environ["LLVM"]] if os.environ.get("LLVM") else sorted(
        glob.glob("/usr/lib/*-linux-*/libLLVM*.so.*"))
    if not libraries:
        fail("there is no libLLVM here; name a large library with LLVM=FILE")
    if ANDROID and UNWINDSTACK:
        android_cases()
    else:
        print("The Android cases are left out: they need ANDROID=DIR and PEERS=DIR.")
    million_addresses(libraries[-1])
    source_lines(os.environ.get("DWARF") or HEAPTAP)


if __name__ == "__main__":
    main()
