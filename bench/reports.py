"""Times each command that reads a profile, on profiles of many shapes, beside heaptrack_print."""

import functools
import os
import re
import shutil
import subprocess
import time

import timing
from timing import HEAPTAP, Workload, heading, output_of, scratch, show

STACKS = int(os.environ.get("STACKS") or 200_000)
MANY = f"{STACKS:,} stacks"
# heaptrack follows no children, and keeps only 64 frames.
WITHOUT_PEER = ["deep", "build"]
# What each is set against. heaptrack_print has no JSON, HTML or pprof.
PEERS = {"text": "heaptrack_print", "diff": "heaptrack_print -d",
         **dict.fromkeys(["html", "pprof", "folded"], "heaptrack_print -F")}


def many_stacks():
    return Workload(MANY, [timing.program("many_stacks"), str(STACKS)])


def workloads():
    (scratch() / "regex.cc").write_text('#include <regex>\nstd::regex pattern("a+");\n')
    (scratch() / "one.c").write_text("int one(void) { return 1; }\n")
    return [
        Workload("small", ["jq", "-n", "1"]),
        many_stacks(),
        Workload("python3", ["/usr/bin/python3", "-c", (
            "import argparse, ast, asyncio, inspect, pydoc, unittest\n"
            "for each in argparse, inspect, pydoc:\n"
            "    ast.unparse(ast.parse(inspect.getsource(each)))")],
            {"PYTHONMALLOC": "malloc"}),
        Workload("clang", ["clang++", "-fintegrated-cc1", "-O1", "-c", "regex.cc"]),
        Workload("deep", [timing.program("deep_stacks"), "200"]),
        Workload("build", ["sh", "-c", "for _ in $(seq 400); do gcc -c one.c; done"]),
    ]


def record(workload):
    profile = scratch() / f"{workload.name}.heap"
    timing.wall_seconds(workload, [HEAPTAP, "run", "--engine", "preload", "-o", profile, "--"])
    return profile


def record_with_heaptrack(workload):
    log = subprocess.run(["heaptrack", "-o", scratch() / "peer", *workload.command], check=True,
                         env={**os.environ, **workload.environment}, cwd=scratch(),
                         capture_output=True, text=True).stdout
    return re.search(r'written to "(.*)"', log)[1]


def commands(profile, small):
    rules, events = scratch() / "rules", scratch() / "events"
    rules.write_text("".join(f"leak:absent_{i}*get\n" for i in range(300)))
    output_of(HEAPTAP, "report", profile, "--format", "eventlog", "-o", events)
    report = [HEAPTAP, "report", profile]
    return {
        **{name: [*report, "--format", name]
           for name in ["text", "json", "html", "pprof", "folded", "art", "eventlog"]},
        "--site": [*report, "--site", "1"],
        "--process": [*report, "--process", "*"],
        "--focus": [*report, "--focus", "[Pp]arse|step_1"],
        "--skip-frame": [*report, "--skip-frame", "[Pp]arse.*|step_1.*"],
        "--suppressions, 300": [*report, "--suppressions", rules],
        "--symbols": [*report, "--symbols", scratch()],
        "diff": [HEAPTAP, "diff", profile, profile],
        "diff, html": [HEAPTAP, "diff", profile, profile, "--format", "html"],
        "diff, json, all new": [HEAPTAP, "diff", small, profile, "--format", "json"],
        "check, 3 missed": [HEAPTAP, "check", profile, "--baseline", small, "--max",
                            "allocations=0", "allocated_bytes=0", "peak_bytes=0"],
        "events": [HEAPTAP, "events", events],
    }


def peer_commands(workload):
    if workload.name in WITHOUT_PEER or not shutil.which("heaptrack"):
        return {}
    data = record_with_heaptrack(workload)
    return {"heaptrack_print": ["heaptrack_print", data],
            "heaptrack_print -F": ["heaptrack_print", "-p0", "-a0", "-T0", "-F", os.devnull, data],
            "heaptrack_print -d": ["heaptrack_print", "-d", data, data]}


def seconds(command, status):
    start = time.perf_counter()
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if result.returncode != status:
        timing.fail(f"{command}: {result.stderr}")
    return time.perf_counter() - start


def print_table(title, columns, digits):
    """columns is {heading: {row: figure}}."""
    heading(f"{title:<24}" + "".join(f"{name:>16}" for name in columns))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        cells = [f"{column[row]:,.{digits}f}" if row in column else ""
                 for column in columns.values()]
        print(f"  {row:<22}" + "".join(f"{cell:>16}" for cell in cells).rstrip())


def main():
    profiles, times = {}, {}
    for workload in workloads():
        profile = profiles[workload.name] = record(workload)
        rivals = {**commands(profile, profiles["small"]), **peer_commands(workload)}
        times[workload.name] = timing.best_in_turns({
            name: functools.partial(seconds, command, status=int(name.startswith("check")))
            for name, command in rivals.items()})
    leads = {name: {row: best[peer] / best[row] for row, peer in PEERS.items()}
             for name, best in times.items() if "heaptrack_print" in best}

    print_table("The profile", {name: {"KiB": profile.stat().st_size / 1024}
                                for name, profile in profiles.items()}, digits=0)
    print_table("Seconds", times, digits=3)
    if leads:
        print_table("Times faster", leads, digits=1)
    heading("Targets" if leads else "Targets (install heaptrack to compare)")
    for row in PEERS:
        show(f"{row}, on {MANY}", times[MANY][row], "s", at_most=2)
        if leads:
            show(f"{row}, its least lead", min(lead[row] for lead in leads.values()), "x",
                 at_least=2)


if __name__ == "__main__":
    main()
