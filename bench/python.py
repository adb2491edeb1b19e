"""
What tracing Python costs beside memray, with native frames for both. PYTHON is an interpreter that
has memray, numpy, pygments and docutils.

make bench-python ARGS=PYTHON
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

import inject
import timing

JOBS = {
    "pygments": """
import argparse, inspect, pygments, pygments.formatters, pygments.lexers, typing
for module in (argparse, inspect, typing) * 2:
    pygments.highlight(inspect.getsource(module), pygments.lexers.PythonLexer(),
                       pygments.formatters.HtmlFormatter())
""",
    "docutils": """
import docutils.core, docutils.parsers.rst.states as states, docutils.statemachine as machine
for _ in range(3):
    docutils.core.publish_string((states.__doc__ + machine.__doc__) * 12, writer="html5",
                                 settings_overrides={"report_level": 5})
""",
    "numpy and sqlite3": """
import json, numpy, sqlite3
database = sqlite3.connect(":memory:")
database.execute("create table rows (id integer primary key, body text)")
for number in range(15000):
    values = numpy.sort(numpy.arange(400) * number % 97)
    database.execute("insert into rows values (?, ?)", (number, json.dumps(values[::8].tolist())))
print(sum(len(json.loads(body)) for body, in database.execute("select body from rows")))
""",
}
# Runs a job for each line of stdin, and prints the CPU time that it took.
REPEATER = """
import sys, time
for _ in sys.stdin:
    start = time.process_time()
    exec(sys.argv[1], {"print": id})
    print(time.process_time() - start, flush=True)
"""


def compare_with_memray(python, name, script):
    job = timing.Workload(name, [script])
    best = timing.best_in_turns({
        "untraced": lambda: timing.wall_seconds(job, [python]),
        "heaptap": lambda: timing.wall_seconds(
            job, [*timing.heaptap_run("--engine", "preload"), python]),
        "memray": lambda: timing.wall_seconds(
            job, [python, "-m", "memray", "run", "--native", "-qfo", "memray.bin"]),
    })
    for rival, seconds in best.items():
        timing.show(rival, seconds * 1000, "ms")
    timing.show("our added time over memray's",
                (best["heaptap"] - best["untraced"]) / (best["memray"] - best["untraced"]), "x",
                at_most=0.5)


@contextlib.contextmanager
def injected(pid):
    with timing.running(timing.HEAPTAP, "attach", pid, "--inject", "-o",
                        timing.scratch() / "bench.heap", stderr=subprocess.PIPE) as tracer:
        line = tracer.stderr.readline()
        if "tracing" not in line:
            timing.fail(line)
        yield
        tracer.send_signal(signal.SIGINT)
        tracer.communicate()


def show_injected(python, source):
    with timing.running(python, "-c", REPEATER, source) as target:
        def once():
            print(file=target.stdin, flush=True)
            return float(target.stdout.readline())

        def once_injected():
            with injected(target.pid):
                settled_at = time.monotonic() + inject.SETTLING_SECONDS
                while time.monotonic() < settled_at:
                    once()
                return min(once(), once())

        once()
        best = timing.best_in_turns({"untraced": lambda: min(once(), once()),
                                     "injected": once_injected})
    timing.show("CPU time under attach --inject, more by",
                100 * (best["injected"] / best["untraced"] - 1), "%", at_most=3)


def main():
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    for name, source in JOBS.items():
        script = timing.scratch() / "job.py"
        script.write_text(source)
        timing.heading(name)
        compare_with_memray(sys.argv[1], name, script)
        if os.geteuid() == 0:
            show_injected(sys.argv[1], source)


if __name__ == "__main__":
    main()
