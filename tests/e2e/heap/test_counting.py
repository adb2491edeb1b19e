"""The counting rules, case by case, and whole programs beside valgrind."""

import functools
import os
import re

import pytest

from harness import BUILD, execute, needs_root, program, trace
from tracing import LINK_FLAGS, linked_with, marked, only_process

MIB = 1 << 20
TOTALS = ("allocations", "allocated_bytes", "frees", "freed_bytes", "failed", "peak_bytes")
RULES = {
    "failures": (0, 0, 0, 0, 101, 0),
    "products": (2, 48000, 0, 0, 0, 48000),
    "reallocs": (4, MIB + 390, 3, MIB + 190, 2, MIB),
    "realloc-to-nothing": (1, 100, 1, 100, 0, 100),
    "aligned": (100, 100000, 0, 0, 1, 100000),
    "zeros": (1, 0, 1, 0, 0, 0),
    "spike": (3, MIB + 300, 1, MIB, 0, MIB + 100),
    "huge": (1, 2**32 + 5, 1, 2**32 + 5, 0, 2**32 + 5),
}


def check_rule(case, path, engine):
    totals = only_process(trace(path, case, engine=engine)[0])["totals"]
    assert tuple(totals[name] for name in TOTALS) == RULES[case]
    assert totals["live_blocks"] == totals["allocations"] - totals["frees"]
    assert totals["live_bytes"] == totals["allocated_bytes"] - totals["freed_bytes"]
    assert totals["unmatched_frees"] == 0


@pytest.mark.parametrize("case", RULES)
def test_rule(engine, case):
    check_rule(case, program("counting_rules.c"), engine)


@needs_root
@pytest.mark.parametrize("case", ["failures", "products", "reallocs", "aligned"])
def test_rule_under_musl(case):
    check_rule(case, program("counting_rules.c", compiler="musl-gcc"), "bpf")


def test_constructors_of_libraries_count(engine):
    library = program("early_library.c", "-shared", "-fPIC")
    lives = program("lives.c", "-Wl,--no-as-needed", str(library))
    assert marked(only_process(trace(lives, "keep", 100, engine=engine)[0])) == 177


@pytest.mark.parametrize("allocator", LINK_FLAGS)
def test_thirty_threads_at_one_site(engine, allocator):
    pairs = 100_000 if allocator == "glibc" else 2_000
    report, _ = trace(linked_with(allocator, "operators.cc"), "race", pairs, engine=engine,
                      flags=("--stacks", "none"))
    process = only_process(report)
    assert marked(process) == marked(process, "free") == 30 * pairs
    assert process["totals"]["unmatched_frees"] == 0


XML = "<rows>" + "".join(f'<row id="{i}">text {i}</row>' for i in range(30000)) + "</rows>"
CMAKE = 'foreach(i RANGE 4000)\nstring(TOUPPER "value number ${i}" text)\nendforeach()\n'
C_SOURCE = "".join(f"int f{i}(int a,int b){{if(a>b)return a*{i};return f0(b,a);}}\n"
                   for i in range(600))
# Each is a command and its input.
REAL_PROGRAMS = {
    "jq": (["jq", "-n", "[range(40000) | {id: ., text: tostring}] | length"], ""),
    "sqlite3": (["sqlite3", ":memory:"],
                "CREATE TABLE t(a, b);" + "INSERT INTO t VALUES (1, hex(42));\n" * 5000),
    "python3": (["/usr/bin/python3", "-S", "-c", "print(len([str(i) for i in range(60000)]))"], ""),
    "perl": (["perl", "-e", 'my %h; $h{"key $_"} = "value $_" for 1..60000'], ""),
    "xmllint": (["xmllint", "--noout", "-"], XML),
    "cmake": (["cmake", "-P", BUILD / "programs" / "loop.cmake"], ""),
    "clang-format": (["clang-format", "--style=LLVM"], C_SOURCE),
}
REPEATABLE = {"PATH": os.environ["PATH"], "PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0",
              "PERL_HASH_SEED": "0"}


@functools.cache
def valgrind_totals(name):
    command, text = REAL_PROGRAMS[name]
    result = execute("valgrind", "--run-libc-freeres=no", "--run-cxx-freeres=no", "--leak-check=no",
                     "--undef-value-errors=no", "--keep-stacktraces=none", "--read-inline-info=no",
                     *command, input=text, env=REPEATABLE)
    usage = re.search(r"total heap usage: (\S+) allocs, (\S+) frees, (\S+) bytes", result.stderr)
    return [int(figure.replace(",", "")) for figure in usage.groups()]


@pytest.mark.parametrize("name", REAL_PROGRAMS)
def test_agrees_with_valgrind(engine, name):
    (BUILD / "programs").mkdir(exist_ok=True)
    (BUILD / "programs" / "loop.cmake").write_text(CMAKE)
    command, text = REAL_PROGRAMS[name]
    report, _ = trace(*command, engine=engine, flags=("--stacks", "none"), input=text,
                      env=REPEATABLE)
    totals = only_process(report)["totals"]
    counted = [totals["allocations"], totals["frees"], totals["allocated_bytes"]]
    assert totals["allocations"] >= 100_000
    assert counted == pytest.approx(valgrind_totals(name), rel=0.001)
