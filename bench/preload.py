"""
What the preload engine costs beside heaptrack. Every figure is of a whole run, from the start of
the tracer until its profile is written.

make bench-preload [ARGS='--scale 0.5 jq loop']
"""

import argparse
import resource
import shutil
import statistics

import timing

SAMPLE = "512K"
# Sampling is for jobs that take some seconds, as each does at its scale here.
SAMPLED_SCALES = {"python3": 25, "sqlite3": 14, "cc1plus": 1, "jq": 12, "perl": 4, "threads": 4}


def real_programs(scale):
    count = int(300000 * scale)
    return [*timing.real_programs(scale), timing.Workload("perl", ["perl", "-e", (
        f'my %rows; $rows{{"key$_"}} = [$_, "x" x ($_ % 50)] for 1 .. {count}; '
        'print scalar map { join ",", @$_ } values %rows')])]


def threaded(scale):
    return timing.Workload("threads", [timing.program("threads"), "4", str(int(400 * scale))])


def long_job(name, scale):
    scale *= SAMPLED_SCALES[name]
    [job] = [each for each in (*real_programs(scale), threaded(scale)) if each.name == name]
    if name == "cc1plus":
        job.command.append("-O2")
    return job


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def best_runs(workload, launchers):
    """{name: (wall seconds, CPU seconds of the target and its tracer)}"""
    def measure(launcher):
        before = cpu_seconds()
        return timing.wall_seconds(workload, launcher), cpu_seconds() - before

    runs = [{name: measure(launcher) for name, launcher in launchers.items()}
            for _ in range(timing.TURNS)]
    return {name: tuple(map(min, zip(*(run[name] for run in runs)))) for name in launchers}


def compare_with_heaptrack(workload, at_least):
    best = best_runs(workload, {
        "untraced": [],
        "heaptap": timing.heaptap_run("--engine", "preload"),
        "heaptrack": ["heaptrack", "-o", timing.scratch() / "heaptrack"],
    })
    timing.heading(workload.name)
    for name, (wall, cpu) in best.items():
        timing.show(f"{name}: wall (CPU {cpu * 1000:,.0f} ms)", wall * 1000, "ms")
    added = {name: max(wall - best["untraced"][0], 1e-3) for name, (wall, _) in best.items()}
    lead = added["heaptrack"] / added["heaptap"]
    timing.show("heaptrack's added wall time over ours", lead, "x", at_least=at_least)
    timing.show("heaptrack's CPU in all over ours", best["heaptrack"][1] / best["heaptap"][1], "x",
                at_least=1)
    return lead


def show_sampled(workload):
    best = best_runs(workload, {
        "untraced": [],
        "sampled": timing.heaptap_run("--engine", "preload", "--sample", SAMPLE),
    })
    untraced, sampled = best["untraced"][0], best["sampled"][0]
    timing.show(f"{workload.name}: {untraced:.2f} s, slower by", 100 * (sampled / untraced - 1),
                "%", at_most=5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of every workload")
    parser.add_argument("names", nargs="*", help="of workloads; by default all")
    options = parser.parse_args()
    if not shutil.which("heaptrack"):
        timing.fail("heaptrack is not installed")

    def chosen(workloads):
        return [each for each in workloads if each.name in options.names or not options.names]

    for workload in chosen([timing.loop(int(1e7 * options.scale)), threaded(options.scale)]):
        compare_with_heaptrack(workload, 3)
    leads = [compare_with_heaptrack(each, 3) for each in chosen(real_programs(options.scale))]
    if leads:
        timing.heading("The real programs")
        timing.show("geometric mean of the leads", statistics.geometric_mean(leads), "x",
                    at_least=4)
    timing.heading(f"With --sample {SAMPLE}")
    for name in SAMPLED_SCALES:
        if name in options.names or not options.names:
            show_sampled(long_job(name, options.scale))


if __name__ == "__main__":
    main()
