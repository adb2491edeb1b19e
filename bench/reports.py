"""Times each report format on a profile with many distinct stacks, beside heaptrack_print."""

import functools
import os
import re
import shutil
import subprocess

import timing
from timing import HEAPTAP, Workload, heading, output_of, scratch, show

STACKS = int(os.environ.get("STACKS") or 200_000)
FORMATS = ["text", "html", "pprof", "folded"]


def record_with_heaptap(command):
    profile = scratch() / "many.heap"
    output_of(HEAPTAP, "run", "--quiet", "-o", profile, "--", *command)
    missing = subprocess.run([HEAPTAP, "report", profile, "--site", str(STACKS)],
                             capture_output=True, text=True)
    if missing.returncode:
        timing.fail(missing.stderr)
    return profile


def record_with_heaptrack(command):
    log = subprocess.run(["heaptrack", "-o", scratch() / "many", *command], check=True,
                         capture_output=True, text=True).stdout
    return re.search(r'written to "(.*)"', log)[1]


def timer(*command):
    return functools.partial(timing.wall_seconds, Workload("report", list(command)))


def main():
    command = [timing.program("many_stacks"), str(STACKS)]
    profile = record_with_heaptap(command)
    rivals = {name: timer(HEAPTAP, "report", profile, "--format", name)
              for name in [*FORMATS, "json"]}
    peer_profile = record_with_heaptrack(command) if shutil.which("heaptrack") else None
    if peer_profile:
        rivals["heaptrack_print, text"] = timer("heaptrack_print", peer_profile)
        rivals["heaptrack_print, folded"] = timer("heaptrack_print", "-p0", "-a0", "-T0",
                                                  "-F", os.devnull, peer_profile)
    best = timing.best_in_turns(rivals)

    heading(f"Writing a report of {STACKS:,} distinct stacks")
    for name, seconds in best.items():
        show(name, seconds, "s", at_most=2 if name in FORMATS else None)
    show("profile", profile.stat().st_size / 1024, "KiB")
    if not peer_profile:
        print("  Install heaptrack to compare.")
        return
    show("heaptrack's profile", os.path.getsize(peer_profile) / 1024, "KiB")
    heading("Times faster than heaptrack_print (its folded output, for all but text)")
    for name in FORMATS:
        peer = "heaptrack_print, " + ("text" if name == "text" else "folded")
        show(name, best[peer] / best[name], "x", at_least=2)


if __name__ == "__main__":
    main()
