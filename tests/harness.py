"""Runs heaptap, and builds the programs that it is tried on."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import pathlib
import subprocess
import time
import uuid

import pytest

ROOT = pathlib.Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
HEAPTAP = BUILD / "heaptap"
PROGRAMS = ROOT / "tests" / "programs"
ENGINES = ["bpf", "preload"]
NOT_OFFERED = 3  # as tools/fetch-debian exits
IS_ROOT = os.geteuid() == 0
RUN_ID = os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex)

needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")


def execute(*command, status=0, **options):
    """Runs a command to its end and checks its exit status, unless that is None."""
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    result = subprocess.run([str(word) for word in command], **options)
    assert status is None or result.returncode == status, (result.returncode, result.stderr)
    return result


def fetch(tool, *arguments):
    """Runs a tool that downloads from Debian, and skips the test if that release is gone."""
    result = execute(ROOT / "tools" / tool, *arguments, status=None, timeout=900)
    if result.returncode == NOT_OFFERED:
        pytest.skip(result.stderr.splitlines()[-1])
    assert result.returncode == 0, result.stderr


def heaptap(*arguments, **options):
    return execute(HEAPTAP, *arguments, **options)


def report(profile, *arguments):
    """The JSON report of a saved profile."""
    return json.loads(heaptap("report", profile, "--format", "json", *arguments).stdout)


def trace(*command, engine="bpf", flags=(), profile="trace.heap", **options):
    """Traces a command; returns its JSON report and the finished `heaptap run`."""
    result = heaptap("run", "--engine", engine, "-o", profile, *flags, "--", *command, **options)
    return report(profile), result


def attach(spawn, target, *flags, profile="trace.heap", limit="none"):
    """Starts `heaptap attach` and returns it once it is counting. `limit` is --max-overhead."""
    tracer = spawn(HEAPTAP, "attach", target, "-o", profile,
                   *(("--max-overhead", limit) if limit else ()), *flags, stderr=subprocess.PIPE)
    line = tracer.stderr.readline()
    assert line.startswith("heaptap: tracing"), line + tracer.stderr.read()
    return tracer


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def locked(path, mode=fcntl.LOCK_EX):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield


def build_once(output, *command):
    """Runs a command that makes `output`, unless another worker has done so in this run."""
    stamp = output.with_name(f".{output.name}.run")
    with locked(stamp):
        if stamp.read_text() != RUN_ID:
            execute(*command)
            stamp.write_text(RUN_ID)
    return output


@functools.cache
def program(source, *flags, compiler=None):
    """Compiles tests/programs/SOURCE; returns the path of the result."""
    compiler = compiler or ("g++" if source.endswith(".cc") else "gcc")
    variant = hashlib.sha1(repr((source, flags, compiler)).encode()).hexdigest()[:10]
    output = BUILD / "programs" / variant / pathlib.Path(source).stem
    return build_once(output, compiler, "-O2", "-g", "-fno-builtin", "-D_GNU_SOURCE", "-pthread",
                      f"-I{ROOT}/user/include", "-o", output, PROGRAMS / source, *flags)
