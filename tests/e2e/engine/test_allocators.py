"""Each allocator is found, however it got into the program, and counted exactly."""

import functools
import os
import pathlib
import shutil
import subprocess

import pytest

from elf_tools import add_mini_debug_info
from harness import BUILD, HEAPTAP, PROGRAMS, attach, execute, heaptap, needs_root, program, trace
from heaps import from_debian, with_other_glibc
from tracing import (LIBRARIES, LINK_FLAGS, Server, added, books, figures, finish, go_program,
                     linked_with, marked, only_process)

PRELOADED = {
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": "libmimalloc.so.2",
}
LENIENT_SCUDO = "allocator_may_return_null=1:DeallocationTypeMismatch=0"
JEMALLOC_NAMES = """malloc calloc realloc free posix_memalign aligned_alloc memalign valloc mallocx
    rallocx xallocx sallocx dallocx sdallocx nallocx mallctl malloc_usable_size""".split()


@functools.cache
def jemalloc_archive(prefix):
    """A jemalloc that can live beside glibc's allocator."""
    archive = BUILD / "programs" / f"lib{prefix}jemalloc.a"
    archive.parent.mkdir(exist_ok=True)
    execute("objcopy", *(f"--redefine-sym={name}={prefix}{name}" for name in JEMALLOC_NAMES),
            LIBRARIES / "libjemalloc_pic.a", archive)
    return archive


def prefixed_jemalloc(prefix):
    renamed = (f"-D{name}={prefix}{name}" for name in JEMALLOC_NAMES + ["reallocarray"])
    return program("ledger.c", *renamed, str(jemalloc_archive(prefix)), "-lm")


BUILT_IN = {
    "static glibc": ("glibc", lambda: program("ledger.c", "-static")),
    "static-pie glibc": ("glibc", lambda: program("ledger.c", "-static-pie")),
    "musl": ("musl", lambda: program("ledger.c", compiler="musl-gcc")),
    "static musl": ("musl", lambda: program("ledger.c", "-static", compiler="musl-gcc")),
    "jemalloc archive": ("jemalloc", lambda: program("ledger.c", "-l:libjemalloc_pic.a", "-lm")),
    "static tcmalloc": ("tcmalloc", lambda: program(
        "ledger.c", "-static", "-ltcmalloc_minimal", "-lstdc++", "-lm")),
    "MiniDebugInfo": ("jemalloc", lambda: os.path.abspath(
        add_mini_debug_info(prefixed_jemalloc("je_"), "stripped"))),
    "scudo": ("scudo", lambda: program("ledger.c", "-fsanitize=scudo", compiler="clang")),
    **{f"prefix {prefix}": ("jemalloc", functools.partial(prefixed_jemalloc, prefix))
       for prefix in ("je_", "_rjem_", "acme")},
}


def check_exact(ledger, allocator, engine="bpf", flags=(), **settings):
    def traced(rounds):
        environment = {**os.environ, "SCUDO_OPTIONS": LENIENT_SCUDO, **settings}
        report, result = trace(ledger, 8, rounds, engine=engine, flags=flags, env=environment)
        return only_process(report), result.stdout

    (baseline, _), (process, printed) = traced(0), traced(1500)
    counted, expected = added(process, baseline), books(printed)
    assert process["allocator"] == allocator
    # What start-up has live at the ledger's peak is at most its own peak.
    peak = expected.pop("peak_bytes")
    assert peak - baseline["totals"]["peak_bytes"] <= counted.pop("peak_bytes") <= peak
    assert counted == expected
    assert process["totals"]["unmatched_frees"] == 0


@pytest.mark.parametrize("allocator", LINK_FLAGS)
def test_linked(engine, allocator):
    check_exact(linked_with(allocator, "ledger.c"), allocator, engine)


@pytest.mark.parametrize("allocator", PRELOADED)
def test_preloaded(engine, allocator):
    check_exact(program("ledger.c"), allocator, engine, ("--stacks", "none"),
                LD_PRELOAD=PRELOADED[allocator])


@needs_root
@pytest.mark.parametrize("kind", BUILT_IN)
def test_built_in(kind):
    allocator, build = BUILT_IN[kind]
    check_exact(build(), allocator)


@needs_root
@pytest.mark.parametrize("glibc", ["2.31", "newest"])
def test_other_releases_of_glibc(glibc):
    """From 2.42, a thread's first free passes through the function's start twice."""
    check_exact(with_other_glibc("ledger.c", glibc), "glibc", flags=("--stacks", "none"))


def test_the_records_that_mimalloc_3_makes_for_a_thread(engine):
    library = pathlib.Path(from_debian("sid", "libmimalloc3", "libmimalloc.so.3"))
    ledger = with_other_glibc("ledger.c", "newest", f"-Wl,--no-as-needed,-rpath={library.parent}",
                              str(library))
    check_exact(ledger, "mimalloc", engine, ("--stacks", "none"))


def check_extensions(path, names, **options):
    process = only_process(trace(path, *names, **options)[0])
    assert marked(process) == marked(process, "free") == len(names)
    assert process["totals"]["unmatched_frees"] == 0


def test_a_strdup_that_bypasses_malloc(engine):
    check_extensions(linked_with("mimalloc", "extensions.c"), ["mi_strdup", "mi_strndup"],
                     engine=engine)


def test_the_extensions_of_googles_tcmalloc(engine):
    library = program("google_tcmalloc.c", "-shared", "-fPIC", "-fno-ipa-icf",
                      str(PROGRAMS / "bump_allocator.c"))
    names = ["_Znam12__hot_cold_t", "__size_returning_new", "aligned_alloc_at_least",
             "tcmalloc_size_returning_operator_new_aligned_hot_cold_nothrow",
             "__alloc_token_1_malloc",
             "__alloc_token_1__ZnwmSt11align_val_tRKSt9nothrow_t12__hot_cold_t"]
    check_extensions(program("extensions.c", "-Wl,--no-as-needed", str(library)), names,
                     engine=engine)


def test_a_new_that_returns_null_has_failed(engine):
    scudo = execute("clang", "-print-file-name=libclang_rt.scudo_standalone-x86_64.so").stdout
    report, result = trace(program("operators.cc"), "throw", engine=engine,
                           env={**os.environ, "LD_PRELOAD": scudo.strip()})
    process = only_process(report)
    assert result.stdout == "caught 0\n"
    assert (process["totals"]["failed"], marked(process)) == (50, 50)


@needs_root
def test_the_strdup_of_a_sanitizer():
    check_extensions(program("extensions.c", "-fsanitize=address"), ["strdup", "strndup"])


@needs_root
def test_the_functions_that_redis_adds_to_jemalloc():
    names = {"malloc": "malloc_with_usize", "free": "free_with_usize", "calloc": "calloc",
             "realloc": "dallocx"}  # the last two only make it look like jemalloc
    library = program("bump_allocator.c", "-shared", "-fPIC",
                      *(f"-D{old}=je_{new}" for old, new in names.items()))
    lives = program("lives.c", "-Dmalloc=je_malloc_with_usize", "-Dfree=je_free_with_usize",
                    str(library))
    process = only_process(trace(lives, "keep", 100)[0])
    assert (process["allocator"], marked(process)) == ("jemalloc", 100)


@needs_root
@pytest.mark.parametrize("allocator", LINK_FLAGS)
def test_attached_trace_equals_the_books(spawn, allocator):
    ledger = spawn(linked_with(allocator, "ledger.c"), 8, 1500, "wait")
    ledger.stdout.readline()
    tracer = attach(spawn, ledger.pid)
    print(file=ledger.stdin, flush=True)
    expected = books(ledger.stdout.readline())
    process = only_process(finish(tracer))
    assert process["allocator"] == allocator
    assert figures(process) == expected


@needs_root
@pytest.mark.parametrize("allocator", LINK_FLAGS)
def test_exact_where_return_probes_are_unsafe(spawn, allocator):
    ledger = spawn(linked_with(allocator, "ledger.c"), 8, 1500, "wait")
    ledger.stdout.readline()
    # A heaptap that cannot fork cannot show them to be safe, so it probes each ret instead.
    tracer = spawn("strace", "-o", os.devnull, "-e", "trace=clone", "-e",
                   "inject=clone:error=EAGAIN", HEAPTAP, "attach", ledger.pid, "-o", "trace.heap",
                   "--max-overhead", "none", stderr=subprocess.PIPE)
    assert tracer.stderr.readline().startswith("heaptap: tracing")
    print(file=ledger.stdin, end="x", flush=True)
    expected = books(ledger.stdout.readline())
    ledger.stdin.close()
    assert figures(only_process(finish(tracer, stop=None))) == expected


@needs_root
@pytest.mark.parametrize("own_operators", [True, False])
def test_operator_new_beside_a_prefixed_allocator(own_operators):
    """They are jemalloc's, which never call malloc, or else libstdc++'s, which call glibc's."""
    archive = str(jemalloc_archive("je_"))
    order = (archive,) if own_operators else ("-l:libstdc++.a", archive)
    operators = program("operators.cc", "-Wl,-u,je_malloc", "-static-libstdc++", *order)
    process = only_process(trace(operators, "race", 100)[0])
    assert marked(process) == marked(process, "free") == 3000


@needs_root
@pytest.mark.parametrize("call", ["load()", "threading.Thread(target=load).start()"])
def test_an_allocator_that_is_loaded_later(call):
    """After the pause, the kernel sets no new probe while an old one is still running."""
    script = ("import ctypes, threading, time\n"
              "def load():\n"
              "    library = ctypes.CDLL('libmimalloc.so.2')\n"
              "    for _ in range(5000): library.mi_malloc(13)\n"
              f"time.sleep(0.5); {call}")
    report, _ = trace("/usr/bin/python3", "-S", "-c", script, flags=("--stacks", "none"))
    assert 5000 <= marked(only_process(report)) < 5100


@needs_root
def test_an_exec_while_a_thread_waits_for_its_allocators_probes():
    library = program("bump_allocator.c", "-shared", "-fPIC")
    report, _ = trace(program("late_allocator.c"), library, "/bin/true")
    assert [process["ending"] for process in report["processes"]] == ["exec", "exited"]


def test_unknown_library_with_malloc_and_free(engine):
    library = program("bump_allocator.c", "-shared", "-fPIC")
    lives = program("lives.c", "-Wl,--no-as-needed", str(library))
    process = only_process(trace(lives, "coroutine", 5, engine=engine)[0])
    assert (process["allocator"], marked(process), marked(process, "free")) == ("other", 100, 99)


@needs_root
@pytest.mark.parametrize("prefix, allocator, blocks", [
    ("je_", "jemalloc", 100), ("tc_", "tcmalloc", 100), ("mi_", "mimalloc", 100), ("x", "glibc", 0)
])
def test_only_a_known_prefix_makes_four_functions_an_allocator(prefix, allocator, blocks):
    names = (f"-D{name}={prefix}{name}" for name in ("malloc", "calloc", "realloc", "free"))
    lives = program("lives.c", *names, str(PROGRAMS / "bump_allocator.c"))
    process = only_process(trace(lives, "keep", 100)[0])
    assert (process["allocator"], marked(process)) == (allocator, blocks)


@needs_root
@pytest.mark.parametrize("symbols, in_use", [
    ([], "mimalloc"), (["Py_Initialize"], "glibc"),
    (["Py_Initialize", "_Py_DecRefShared"], "mimalloc")])
def test_only_a_python_without_the_gil_uses_its_mimalloc(spawn, symbols, in_use):
    names = (f"-D{name}=mi_{name}" for name in ("malloc", "calloc", "realloc", "free"))
    path = program("prefork.c", *names, str(PROGRAMS / "bump_allocator.c"),
                   *(f"-Wl,--defsym={symbol}=main" for symbol in symbols))
    assert f"in use         {in_use}" in heaptap("doctor", Server(spawn, path=path).pid).stdout


def stripped_static():
    copy = shutil.copy(program("lives.c", "-static"), "./stripped")
    execute("strip", copy)
    return [copy, "keep", 100]


@pytest.mark.parametrize("command", [stripped_static, lambda: [go_program()]], ids=["static", "go"])
def test_no_known_allocator_is_said_and_never_zeros(engine, command):
    result = heaptap("run", "--engine", engine, "--", *command(), input="", status=125)
    assert "static" in result.stderr and "0 allocations" not in result.stderr


@needs_root
def test_such_a_child_makes_the_report_incomplete():
    report, _ = trace("sh", "-c", '"$@"; true', "sh", *stripped_static())
    child = report["processes"][-1]
    assert not report["complete"]
    assert child["totals"]["allocations"] is None and "no allocator" in child["untraced_reason"]


@needs_root
def test_a_shim_that_adds_headers():
    report, _ = trace("env", "LD_PRELOAD=libmemusage.so", program("lives.c"), "coroutine", 5)
    process = report["processes"][-1]
    assert (marked(process), marked(process, "free")) == (100, 99)
    assert process["totals"]["unmatched_frees"] == 0
