"""Stacks go on from C into the goroutine, as runtime.Callers sees it. GOS lists more `go`s."""

import hashlib
import json
import os
import pathlib
import random

import pytest

from elf_tools import section_span
from harness import BUILD, PROGRAMS, attach, build_once, heaptap, needs_root, trace
from sites import functions, of_size
from tracing import finish

CALLED_BACK = (64 << 20) + 12
BUILDS = {"plain": [], "stripped": ["-ldflags=-s -w"],
          "stripped-pie": ["-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=lld"]}


@pytest.fixture(params=["go", *os.environ.get("GOS", "").split()])
def go(request):
    return request.param


def scenes(go, build):
    if (go, build) == ("go", "stripped-pie") and "GOS" not in os.environ:
        pytest.skip("Go would compile its whole library anew; set GOS to run this")
    output = BUILD / "programs" / f"go-{hashlib.sha1(go.encode()).hexdigest()[:8]}-{build}/scenes"
    return build_once(output, "env", "-C", PROGRAMS / "cgo", "CGO_ENABLED=1", "CC=gcc",
                      f"GOCACHE={BUILD}/go-cache", go, "build", "-buildvcs=false", *BUILDS[build],
                      "-o", output)


def assert_stacks_equal(process, printed):
    stacks = {int(size): stack for size, stack in json.loads(printed).items()}
    assert len(stacks) == 9
    for size, expected in stacks.items():
        site = of_size(process, size)
        names = functions(site)
        frames = [[frame["function"], frame["file"], frame["line"]]
                  for frame in site["frames"][names.index("runtime.cgocall"):]]
        glue = frames.index(expected[0])
        assert frames[glue:] == expected
        assert all("._C" in name or "cgo" in name for name, *_ in frames[:glue])
        # The frames of the C function that called back are missing.
        assert site["stack_complete"] == (size != CALLED_BACK)


@pytest.mark.parametrize("build", BUILDS)
def test_run(engine, go, build):
    document, result = trace(scenes(go, build), engine=engine, input="\n")
    assert_stacks_equal(document["processes"][0], result.stdout.splitlines()[1])


@needs_root
@pytest.mark.parametrize("flags", [[], ["--inject"]], ids=["probes", "inject"])
def test_attach(spawn, go, flags):
    target = spawn(scenes(go, "stripped"))
    assert target.stdout.readline() == "ready\n"
    tracer = attach(spawn, target.pid, *flags)
    print(file=target.stdin, flush=True)
    printed = target.stdout.readline()
    assert_stacks_equal(finish(tracer)["processes"][0], printed)


@pytest.mark.parametrize("build", ["plain", "stripped"])
def test_the_go_function_that_leaks_is_blamed(go, build):
    trace(scenes(go, build), engine="preload", input="\n")
    text = heaptap("report", "trace.heap", "--focus", "main.leaks").stdout
    assert "main.leaks main.go:" in text and "(via main._Cfunc_CString)" in text
    assert "main.frees" not in text


def test_symbolize_reads_the_table_even_if_damaged():
    original = scenes("go", "stripped")
    damaged = bytearray(original.read_bytes())
    table, text = section_span(original, ".gopclntab"), section_span(original, ".text")
    generator = random.Random(1)
    for _ in range((table.stop - table.start) // 50):
        damaged[generator.randrange(table.start + 100, table.stop)] = generator.randrange(256)
    pathlib.Path("damaged").write_bytes(damaged)
    addresses = "\n".join(hex(0x400000 + at) for at in range(text.start, text.stop, 97))
    whole = heaptap("symbolize", "--lines", original, input=addresses).stdout
    assert " main.recurse+0x" in whole
    assert heaptap("symbolize", "--lines", "damaged", input=addresses).stdout != whole


@needs_root
def test_pure_go_is_sent_to_its_own_profiler(spawn):
    output = BUILD / "programs" / "go_heap"
    target = spawn(build_once(output, "env", f"GOCACHE={BUILD}/go-cache", "go", "build",
                              "-ldflags=-s", "-o", output, PROGRAMS / "go_heap.go"))
    assert target.stdout.readline() == "ready\n"
    explanation = heaptap("explain", target.pid).stdout
    assert "go tool pprof" in explanation and "heaptap run" not in explanation
    for command in "scan", "attach":
        refusal = heaptap(command, target.pid, status=None)
        assert refusal.returncode and "go tool pprof" in refusal.stderr
