"""heaptap.h, however it is compiled and linked, and the counters of its regions."""

import pytest

from harness import PROGRAMS, ROOT, attach, execute, heaptap, needs_root, program, report, trace

LIBRARY = PROGRAMS / "regions_library.c"
FIGURES = ["allocations", "allocated_bytes", "frees", "freed_bytes", "peak_bytes"]
# Passes, and then (sum, min, max) of each figure.
EXPECTED = {
    "outer": (3, (9, 3, 3), (6330, 1110, 3110), (6, 2, 2), (6030, 1010, 3010), (6300, 1100, 3100)),
    "inner": (3, (3, 1, 1), (6000, 1000, 3000), (3, 1, 1), (6000, 1000, 3000), (6000, 1000, 3000)),
    "library": (1, (1, 1, 1), (42, 42, 42), (1, 1, 1), (42, 42, 42), (42, 42, 42)),
    "other thread": (1, (1, 1, 1), (7, 7, 7), (1, 1, 1), (7, 7, 7), (7, 7, 7)),
    "idle": (1, *[(0, 0, 0)] * 5),
}
COLLECT = "-ffunction-sections -Wl,--gc-sections"


def counters(document):
    return {region["name"]: (region["passes"], *(
        (region[figure]["sum"], region[figure]["min"], region[figure]["max"])
        for figure in FIGURES)) for region in document["processes"][0]["regions"]}


def regions(*flags, compiler=None):
    return program("regions.c", LIBRARY, *flags, compiler=compiler)


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ""), ("gcc", "-O0 -no-pie -fno-pie -s"), ("gcc", f"-flto {COLLECT} -s"),
    ("gcc", f"-fuse-ld=gold {COLLECT} -no-pie"), ("g++", "-fcf-protection"),
    ("clang", f"-fuse-ld=lld {COLLECT} -no-pie -Wl,--icf=all -s"),
    ("clang", f"-fuse-ld=lld -flto {COLLECT}"), ("clang", f"-fuse-ld=lld -flto=thin {COLLECT}")])
def test_counters_however_the_program_is_built(engine, compiler, flags):
    document, _ = trace(regions(*flags.split(), compiler=compiler), engine=engine)
    assert counters(document) == EXPECTED


@needs_root
@pytest.mark.parametrize("flags", ["-static", "-static-pie"])
def test_a_static_program(flags):
    assert counters(trace(regions(flags))[0]) == EXPECTED


def test_a_stripped_shared_library(engine):
    library = program(LIBRARY.name, "-shared", "-fPIC", "-s", "-Wl,-z,defs")
    assert counters(trace(program("regions.c", library), engine=engine)[0]) == EXPECTED


@pytest.mark.parametrize("flags", [("--stacks", "none"), ()])
def test_the_sizes_of_an_outer_region_include_the_inner(engine, flags):
    outer = trace(regions(), engine=engine, flags=flags)[0]["processes"][0]["regions"][0]
    assert {size["from"]: size["count"] for size in outer["sizes"]} == {
        10: 3, 96: 3, 960: 1, 1920: 1, 2816: 1}


def test_a_region_over_its_budget_names_its_sites(engine):
    trace(regions(), engine=engine)
    result = heaptap("check", "trace.heap", "--max", "library:allocated_bytes=41", status=1)
    assert "library_work" in result.stdout + result.stderr


@needs_root
def test_under_attach(spawn):
    target = spawn(regions(), "wait")
    target.stdout.readline()
    tracer = attach(spawn, target.pid)
    target.communicate("\n")
    tracer.communicate(timeout=60)
    assert counters(report("trace.heap")) == EXPECTED


def test_disabled_marks_leave_nothing(engine):
    path = regions("-DHEAPTAP_DISABLE")
    assert "heaptap_mark" not in execute("nm", path).stdout
    assert counters(trace(path, engine=engine)[0]) == {}


def test_an_untraced_program_just_runs():
    execute(regions())


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("language", ["-std=c89", "-std=c99", "-std=c2x", "-xc++ -std=c++98",
                                      "-xc++ -std=c++20 -Wold-style-cast -Weffc++"])
def test_the_header_compiles_without_a_warning(compiler, language):
    execute(compiler, *language.split(), "-Wall", "-Wextra", "-Wpedantic", "-Wshadow",
            "-Wconversion", "-Wcast-qual", "-Wundef", "-Werror", f"-I{ROOT}/user/include", "-c",
            LIBRARY)


@pytest.mark.parametrize("target, has_note", [("aarch64-linux-android", True),
                                              ("armv7a-linux-gnueabi", False)])
def test_the_header_compiles_for_other_machines(target, has_note):
    source = '#include <heaptap.h>\nvoid mark(void) { heaptap_region_end(); }\n'
    execute("clang", f"--target={target}", "-ffreestanding", "-nostdlib", "-fPIC", "-shared",
            "-fuse-ld=lld", f"-I{ROOT}/user/include", "-xc", "-", "-o", "marks.so", input=source)
    assert ("heaptap" in execute("readelf", "--notes", "marks.so").stdout) == has_note
