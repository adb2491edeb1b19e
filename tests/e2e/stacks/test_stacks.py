"""Whole stacks, through every kind of frame and on real programs."""

import json
import os
import re
import signal

import pytest

from harness import HEAPTAP, PROGRAMS, execute, needs_root, program, report, trace, wait_until
from sites import assert_sites_add_up, functions, of_size, total, under

GDB_SCRIPT = """
import gdb, json
stacks = {}

class Allocation(gdb.Breakpoint):
    def stop(self):
        frame, frames = gdb.newest_frame().older(), []
        while frame and len(frames) < 1000:
            if frame.type() != gdb.TAILCALL_FRAME:
                frames.append((frame.name(), frame.find_sal().line))
            frame = frame.older()
        stacks[int(gdb.parse_and_eval("size"))] = frames

Allocation("*allocate")
gdb.execute("set backtrace past-main on")
gdb.execute("handle SIGUSR1 nostop noprint pass")
gdb.execute("run")
json.dump(stacks, open("gdb.json", "w"))
"""

# What frames.c's blocks were allocated under, apart from libc.
OWN_FRAMES = {
    1001: ["allocate", "inlined", "holds_inlined", "main"],
    1002: ["allocate", "realigned", "main"],
    1003: ["allocate", "on_signal", "main"],
    1004: ["allocate", "compare", "main"],
    1005: ["allocate", "in_thread"],
    1006: ["allocate", "before_main"],
    1007: ["allocate", "after_main"],
    1008: ["allocate", *["recurse"] * 301, "main"],
    1009: ["allocate", "large_frame", "main"],
    1010: ["through_libc", "main"],
}


def own_functions(site):
    return [frame["function"] for frame in site["frames"]
            if (frame["file"] or "").endswith("frames.c")]


def traced(*command, **options):
    return trace(*command, **options)[0]["processes"][-1]


def test_stacks_match_gdb(engine, tmp_path):
    frames = program("frames.c")
    (tmp_path / "script.py").write_text(GDB_SCRIPT)
    execute("gdb", "-nx", "--batch", "-x", "script.py", frames)
    expected = json.loads((tmp_path / "gdb.json").read_text())
    process = traced(frames, engine=engine)

    for size in range(1001, 1010):
        site = of_size(process, size)
        assert site["stack_complete"], size
        assert len(site["frames"]) - 1 == len(expected[str(size)]), size
        for frame, (name, line) in zip(site["frames"][1:], expected[str(size)]):
            assert (frame["line"] or 0) == line, (size, frame)
            # libc's functions have aliases.
            assert frame["function"] == name or "libc" in frame["module"], (size, frame)


BUILDS = {
    "frame-pointers": ("gcc", "-fno-omit-frame-pointer"),
    "debug-frame": ("gcc", "-fno-asynchronous-unwind-tables", "-gz"),
    "static": ("gcc", "-static"),
    "clang": ("clang", "-no-pie", "-fno-pie"),
    "musl": ("musl-gcc",),
    "musl-static": ("musl-gcc", "-static"),
}


@needs_root
@pytest.mark.parametrize("build", BUILDS)
def test_every_kind_of_build(build):
    compiler, *flags = BUILDS[build]
    process = traced(program("frames.c", *flags, compiler=compiler))
    for size, expected in OWN_FRAMES.items():
        site = of_size(process, size)
        assert own_functions(site) == expected
        assert site["stack_complete"], size
    assert functions(of_size(process, 1003))[:3] == ["allocate", "on_signal", "[signal]"]


def test_code_without_cfi(engine):
    without = program("frames.c", "-g0", "-fno-asynchronous-unwind-tables")
    site = of_size(traced(without, engine=engine), 1009)
    assert functions(site)[:3] == ["allocate", "large_frame", "main"]
    assert site["stack_complete"]


def test_stripped_free_pascal(engine, tmp_path):
    (tmp_path / "list.pas").write_text("""uses cmem, classes; var names: TStringList; i: longint;
        begin names := TStringList.Create; for i := 1 to 500 do names.Add(hexStr(i, 8)); end.""")
    execute("fpc", "-O2", "-Xs", "list.pas")
    assert_nearly_all_complete(traced("./list", engine=engine), at_least=500)


def test_a_coroutine_is_whole_and_endless_recursion_is_marked(engine):
    process = traced(program("frames.c"), engine=engine)
    coroutine, recursion = of_size(process, 2001), of_size(process, 2002)
    assert own_functions(coroutine) == ["allocate", "in_coroutine"]
    assert coroutine["stack_complete"]
    assert set(functions(recursion)) == {"allocate", "recurse"}
    assert not recursion["stack_complete"]


def test_cfi_that_would_cost_gigabytes_is_not_used(engine):
    [process] = trace(program("costly_cfi.c"), engine=engine)[0]["processes"]

    # Each claims to be outermost, so with its CFI in use the stack would end there.
    assert functions(of_size(process, 1001)) == ["modest"]
    assert functions(of_size(process, 1002))[:2] == ["names_a_far_register", "main"]
    assert functions(of_size(process, 1003))[:2] == ["remembers_without_end", "main"]


def test_jit_code_is_named_as_it_was_at_the_time(engine):
    process = traced(program("jit.c"), engine=engine)
    for size, name in [(4001, "JS:first app.js:1"), (4002, "JS:second app.js:2")]:
        site = of_size(process, size)
        assert functions(site)[:3] == [name, "run", "main"]
        assert site["stack_complete"]


def assert_nearly_all_complete(process, at_least=5000):
    allocations = process["totals"]["allocations"]
    complete = [site for site in process["sites"] if site["stack_complete"]]
    assert allocations >= at_least
    assert total(complete, "allocations") >= 0.99 * allocations
    assert_sites_add_up(process)


COMMANDS = {
    "python3": ["env", "PYTHONMALLOC=malloc", "/usr/bin/python3", "-c",
                "import json, decimal; json.loads(json.dumps([{'id': i} for i in range(999)]))"],
    "sqlite3": ["sqlite3", ":memory:",
                "SELECT hex(value) FROM generate_series(1, 9999) ORDER BY 1"],
    "jq": ["jq", "-n", "[range(9999) | tostring] | length"],
    "perl": ["perl", "-e", "my %seen; $seen{$_} = [$_] for 1 .. 9999"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_real_programs(engine, name):
    assert_nearly_all_complete(traced(*COMMANDS[name], engine=engine))


def test_cc1plus(engine, tmp_path):
    (tmp_path / "a.cc").write_text("#include <vector>\nstd::vector<int> numbers(3);\n")
    compiler = execute("g++", "-print-prog-name=cc1plus").stdout.strip()
    execute("g++", "-E", "-o", "a.ii", "a.cc")
    assert_nearly_all_complete(traced(compiler, "-quiet", "-fpreprocessed", "a.ii", engine=engine))


def test_rust(engine):
    execute("rustc", "-O", "-o", "words", PROGRAMS / "words.rs")
    process = traced("./words", engine=engine)
    assert_nearly_all_complete(process)
    assert total(under(process, "words::count_words"), "allocations") >= 10000


def test_node(engine):
    script = """
        function makeBuffer() { return Buffer.allocUnsafeSlow(5003); }
        for (let i = 0; i < 5000; i++) makeBuffer();"""
    process = traced("node", "--perf-basic-prof", "--interpreted-frames-native-stack", "-e", script,
                     engine=engine)
    os.unlink(f"/tmp/perf-{process['pid']}.map")
    assert_nearly_all_complete(process)
    buffers = [site for site in process["sites"]
               if site["allocated_bytes"] == 5003 * site["allocations"]]
    assert total(buffers, "allocations") == 5000
    for site in buffers:
        assert re.search(r" \[eval\]:\d.*node::Start", str(functions(site)))


def test_redis(engine, spawn, tmp_path):
    socket = tmp_path / "socket"
    tracer = spawn(HEAPTAP, "run", "--engine", engine, "--quiet", "-o", "redis.heap", "--",
                   "redis-server", "--port", "0", "--unixsocket", socket, "--save", "")
    try:
        wait_until(socket.exists)
        execute("redis-benchmark", "-s", socket, "-n", "2000", "-r", "999", "-t", "set,lpush", "-q")
    finally:
        os.kill(tracer.pid, signal.SIGTERM)
    tracer.wait(60)
    [process] = [entry for entry in report("redis.heap")["processes"] if entry["sites"]]
    assert_nearly_all_complete(process)
