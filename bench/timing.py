"""What the benchmarks share: workloads, timing rivals in turns, and printing ratios."""

import contextlib
import dataclasses
import functools
import os
import pathlib
import select
import shutil
import signal
import subprocess
import tempfile
import time

ROOT = pathlib.Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
HEAPTAP = BUILD / "heaptap"
PEERS = os.environ.get("PEERS")
TURNS = int(os.environ.get("TURNS") or 3)


@dataclasses.dataclass
class Workload:
    name: str
    command: list
    environment: dict = dataclasses.field(default_factory=dict)
    pairs: int = 0  # of malloc and free, if it is the loop


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextlib.contextmanager
def running(*command, **options):
    """Keeps a command running, with pipes by default, and then ends its process group."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    # Not a session, since Linux may share the CPUs equally among sessions, whatever `nice` says.
    with subprocess.Popen([str(word) for word in command], text=True, preexec_fn=os.setpgrp,
                          **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def cpu_seconds(pid):
    """The CPU time of all of a process's threads, ended ones too, and that of its first thread."""
    stats = [pathlib.Path(f"/proc/{pid}/{name}").read_text().rsplit(")", 1)[1].split()
             for name in ("stat", f"task/{pid}/stat")]
    return [(int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") for stat in stats]


@functools.cache
def scratch():
    """A folder that goes when the benchmark ends."""
    scratch.folder = tempfile.TemporaryDirectory(prefix="ht")
    return pathlib.Path(scratch.folder.name)


@functools.cache
def program(name):
    """Compiles bench/programs/NAME.c or .cc, with frame pointers since some rivals need them."""
    output = scratch() / name
    [source] = (ROOT / "bench" / "programs").glob(f"{name}.c*")
    output_of("gcc" if source.suffix == ".c" else "g++", "-O2", "-g", "-fno-builtin",
              "-fno-omit-frame-pointer", "-pthread", "-o", output, source)
    return output


def loop(pairs, preload=None):
    """The malloc/free loop, under glibc or a preloaded allocator."""
    return Workload("loop", [program("pairs"), str(pairs)],
                    {"LD_PRELOAD": preload} if preload else {}, pairs)


def real_programs(scale=1.0):
    """Debian programs that allocate about a million times each, at scale 1."""
    source = scratch() / "headers.cc"
    headers = ["regex", "iostream", "map", "future"] if scale >= 0.5 else ["iostream", "map"]
    source.write_text("".join(f"#include <{name}>\n" for name in headers)
                      + ('std::regex pattern("a+");\n' if scale >= 0.5 else ""))
    preprocessed = source.with_suffix(".ii")
    output_of("g++", "-E", "-o", preprocessed, source)
    return [
        Workload("python3", ["/usr/bin/python3", "-c", (
            "import json\n"
            "rows = [{'id': i, 'tags': [str(i), 'x' * (i % 50)]} for i in range(1000)]\n"
            f"for _ in range({int(60 * scale)}): json.loads(json.dumps(rows))")],
            {"PYTHONMALLOC": "malloc"}),
        Workload("sqlite3", ["sqlite3", ":memory:", (
            "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n "
            f"WHERE i < {int(200000 * scale)}) SELECT i, hex(i * 2654435761) AS s FROM n; "
            "SELECT count(*) FROM (SELECT upper(s) FROM t ORDER BY s LIMIT -1 OFFSET 1)")]),
        Workload("cc1plus", [output_of("g++", "-print-prog-name=cc1plus"), "-quiet",
                             "-fpreprocessed", preprocessed, "-o", os.devnull]),
        Workload("jq", ["jq", "-n", f"[range({int(150000 * scale)}) | {{id: ., text: tostring}}]"
                        " | map(.text + \"x\") | length"]),
    ]


def heaptap_run(*flags):
    """A launcher: the words to put before a command."""
    return [HEAPTAP, "run", "--quiet", "-o", scratch() / "bench.heap", *flags, "--"]


@functools.cache
def private_libc():
    """A copy for rivals to probe, since not all of them keep their probes to one process."""
    return pathlib.Path(shutil.copy(output_of("gcc", "-print-file-name=libc.so.6"), scratch()))


@contextlib.contextmanager
def tracing(command, greeting):
    """Keeps a tracer running, from the line that says that it has attached."""
    with running("stdbuf", "-oL", *command, stderr=subprocess.DEVNULL) as tracer:
        if not any(greeting in line for line in tracer.stdout):
            fail(f"{command[0]} did not attach")
        yield


def memleak(pid):
    return tracing([f"{PEERS}/memleak", "-p", pid, "-O", private_libc(), 3600], "Tracing")


def wall_seconds(workload, launcher=()):
    """The whole run as its user sees it, with a tracer's start and report."""
    start = time.perf_counter()
    subprocess.run([*launcher, *workload.command], env={**os.environ, **workload.environment},
                   stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True,
                   cwd=scratch())
    return time.perf_counter() - start


def target_seconds(workload, launcher=(), attached=None):
    """
    The time that the workload itself takes. It is started behind the launcher's words, or else
    watched by attached(pid), a context manager that probes private_libc().
    """
    settings = dict(workload.environment)
    if attached:
        settings["LD_LIBRARY_PATH"] = private_libc().parent
    gate = "".join(f"export {name}='{value}'; " for name, value in settings.items())
    gate += 'echo $$; read -r _; exec "$@"'
    with subprocess.Popen([*launcher, "sh", "-c", gate, "sh", *workload.command], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, cwd=scratch()) as process:
        pid = int(process.stdout.readline() or fail(process.stderr.read()))
        with os.fdopen(os.pidfd_open(pid)) as end, \
                attached(pid) if attached else contextlib.nullcontext():
            start = time.perf_counter()
            print(file=process.stdin, flush=True)
            select.select([end], [], [])
            seconds = time.perf_counter() - start
        printed, errors = process.communicate()
    if process.returncode:
        fail(errors)
    return float(printed.split()[0]) * workload.pairs / 1e9 if workload.pairs else seconds


def fail(message):
    raise SystemExit(f"the benchmark failed: {message}")


def best_in_turns(rivals, turns=TURNS):
    """
    Takes {name: function that measures}, and returns {name: its least result}. What a trap costs
    drifts within seconds, so each turn runs every rival once.
    """
    best = {}
    for _ in range(turns):
        for name, measure in rivals.items():
            best[name] = min(measure(), best.get(name, float("inf")))
    return best


def heading(text):
    print(f"\n{text}", flush=True)


def show(label, value, unit="", at_most=None, at_least=None):
    """One line, with its target if it has one. A miss is marked, and does not fail the run."""
    digits = 0 if abs(value) >= 100 else 2
    line = f"  {label:<44}{value:>10,.{digits}f} {unit:<6}"
    if at_most is not None:
        line += f"target: at most {at_most:<6}{'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        line += f"target: at least {at_least:<5}{'met' if value >= at_least else 'MISSED'}"
    print(line.rstrip(), flush=True)
