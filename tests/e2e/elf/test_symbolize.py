"""Which function an address belongs to, and how symbolize takes its input."""

import glob
import lzma
import os
import pathlib
import random
import re
import resource

import pytest

from elf_tools import (add_mini_debug_info, address_of, functions_of, symbolize,
                       without_section_headers)
from elf_writer import ARM, IFUNC, OBJECT, PPC64, ElfWriter, Symbol
from harness import HEAPTAP, execute, heaptap, program

LIBC = execute("gcc", "-print-file-name=libc.so.6").stdout.strip()
LIBRARIES = """libc libm libstdc++ libgcc_s libz liblzma libbz2 libelf libdw libbpf libglib-2.0
    libgio-2.0 libzstd libcapstone libncursesw libtinfo libcmocka libasan libprotobuf-c
    libpcre2-8 libevent_core-2.1 libLLVM-*""".split()
# Enough lookups for a table to be indexed.
WARM_UP = list(range(0x1000, 0x1100, 4))


def assert_agrees_with_readelf(path, functions):
    by_start = {}
    for (start, size), names in functions.items():
        by_start.setdefault(start, set()).update(names)
    for start, answer in zip(by_start, symbolize(path, by_start, "--no-demangle")):
        name, offset = answer.rsplit("+", 1)
        assert name in by_start[start] and offset == "0x0", hex(start)

    ends = [start + size - 1 for start, size in functions]
    for end, answer in zip(ends, symbolize(path, ends, "--no-demangle")):
        name, offset = answer.rsplit("+", 1)
        assert name in by_start[end - int(offset, 16)], hex(end)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_function_of_a_system_library_agrees_with_readelf(library):
    path = glob.glob(f"/usr/lib/*-linux-gnu/{library}.so.[0-9]")[0]
    functions = functions_of(path)
    assert len(functions) > 10
    assert_agrees_with_readelf(path, functions)


def test_a_static_program_agrees_with_readelf():
    path = program("inlined.cc", "-DVARIANT=1", "-static")
    assert_agrees_with_readelf(path, functions_of(path))


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_file_without_section_headers_has_its_dynamic_names(style):
    path = program("inlined.cc", "-DVARIANT=1", "-rdynamic", "-s", f"-Wl,--hash-style={style}")
    assert_agrees_with_readelf(without_section_headers(path, "bare"), functions_of(path))


def test_mini_debug_info_from_binutils():
    path = program("inlined.cc", "-DVARIANT=1")
    assert_agrees_with_readelf(add_mini_debug_info(path, "stripped"), functions_of(path))


def test_a_long_packed_table_is_the_same_on_one_cpu_and_on_all():
    symbols = [Symbol(f"f{i}", 0x1000 + 16 * i, 8) for i in range(5000)]
    random.Random(1).shuffle(symbols)
    path = ElfWriter().mini_debug_info(symbols).write("file")
    expected = ["0x1008", "??"]
    for symbol in symbols[::50]:
        expected += [hex(symbol.value), f"{symbol.name}+0x0"]
    for pinning in [], ["taskset", "-c", str(min(os.sched_getaffinity(0)))]:
        output = execute(*pinning, HEAPTAP, "symbolize", path, *expected[::2]).stdout
        assert output.split() == expected


def test_the_plainest_alias_is_chosen():
    names = ["malloc", "free", "strdup", "fopen"]
    assert symbolize(LIBC, [address_of(LIBC, name) for name in names]) == [
        f"{name}+0x0" for name in names]


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("packed", [False, True])
def test_what_counts_as_a_function(bits, order, packed):
    symbols = [Symbol("outer", 0x1000, 0x100), Symbol("inner", 0x1010, 0x10),
               Symbol("overlaps", 0x10f0, 0x20), Symbol("empty", 0x1200, 0),
               Symbol("data", 0x1300, 8, OBJECT), Symbol("import", 0x1400, 8, section=0),
               Symbol("chooser", 0x1500, 8, IFUNC), Symbol("odd", 0x1601, 1)]
    writer = ElfWriter(bits, order, PPC64)
    path = (writer.mini_debug_info if packed else writer.symbols)(symbols).write("file")
    expected = {0xfff: "??", 0x1000: "outer+0x0", 0x101f: "inner+0xf", 0x1020: "outer+0x20",
                0x10f8: "overlaps+0x8", 0x110f: "overlaps+0x1f", 0x1110: "??", 0x1200: "??",
                0x1300: "??", 0x1400: "??", 0x1507: "chooser+0x7", 0x1600: "??",
                0x1601: "odd+0x0", 0x1602: "??", 2**32 + 0x1000: "??", 2**64 - 1: "??"}
    assert symbolize(path, expected) == list(expected.values())
    assert symbolize(path, [*WARM_UP, *expected])[len(WARM_UP):] == list(expected.values())


def test_the_thumb_bit_is_no_part_of_an_address():
    symbols = [Symbol("thumb", 0x1001, 8), Symbol("next", 0x1009, 2), Symbol("arm", 0x1010, 4)]
    path = ElfWriter(32, machine=ARM).symbols(symbols).write("file")
    assert symbolize(path, [0x1000, 0x1001, 0x1007, 0x1008, 0x100a, 0x1013, 0x1014]) == [
        "thumb+0x0", "thumb+0x0", "thumb+0x6", "next+0x0", "??", "arm+0x2", "??"]


@pytest.mark.parametrize("packed", [False, True])
def test_a_local_function_inside_an_exported_one(packed):
    outer = Symbol("outer", 0x1000, 0x100)
    local = [Symbol("o", 0x1000, 0x100), Symbol("inner", 0x1010, 0x20)]
    writer = ElfWriter().symbols([outer], dynamic=True)
    path = (writer.mini_debug_info if packed else writer.symbols)(local).write("file")
    for warm_up in [], WARM_UP:
        output = heaptap("symbolize", *["--lines"] * packed, path,
                         *map(hex, [*warm_up, 0x1018, 0x1030])).stdout
        assert re.findall(r"^0x\w+ (.*)", output, re.M)[-2:] == ["inner+0x8", "outer+0x30"]


def test_on_big_endian_ppc64_descriptors_lead_to_the_code():
    path = "/usr/powerpc64-linux-gnu/lib/libc.so.6"
    descriptor = address_of(path, "malloc")  # here also its offset in the file
    code = int.from_bytes(pathlib.Path(path).read_bytes()[descriptor:descriptor + 8], "big")
    assert symbolize(path, [code + 4, descriptor]) == ["malloc+0x4", "??"]


def tangled_symbols(generator, count):
    """Functions with gaps, aliases, nesting and overlaps."""
    symbols = []
    for i in range(count):
        start = 0x1000 + 16 * generator.randrange(2 * count)
        size = generator.choice([4, 16, 16, 40, 200])
        symbols += [Symbol(f"{'_' * alias}f{i}", start, size)
                    for alias in range(generator.choice([1, 1, 1, 3]))]
    return symbols


def innermost(symbols, address):
    containing = [s for s in symbols if s.value <= address < s.value + s.size]
    best = min(containing, default=None,
               key=lambda s: (-s.value, s.size, s.name.count("_"), len(s.name)))
    return f"{best.name}+{address - best.value:#x}" if best else "??"


@pytest.mark.parametrize("layout", ["plain", "sorted", "shuffled", "two sorted runs"])
def test_answers_do_not_depend_on_earlier_lookups(layout):
    generator = random.Random(layout)
    symbols = tangled_symbols(generator, 600)
    generator.shuffle(symbols)
    runs = {"sorted": [symbols], "two sorted runs": [symbols[:400], symbols[400:]]}.get(layout)
    if runs:
        symbols = [symbol for run in runs for symbol in sorted(run, key=lambda s: s.value)]
    writer = ElfWriter()
    path = (writer.symbols if layout == "plain" else writer.mini_debug_info)(symbols).write("file")
    addresses = generator.sample(range(0x1000, 0x1000 + 32 * 600), 900)
    batches = [addresses[at:at + 30] for at in range(0, 900, 30)]
    fresh = [answer for batch in batches for answer in symbolize(path, batch)]
    assert symbolize(path, addresses) == fresh
    expected = [innermost(symbols, address) for address in addresses]
    if layout == "two sorted runs":
        assert [answer == "??" for answer in fresh] == [answer == "??" for answer in expected]
    else:
        assert fresh == expected


@pytest.mark.parametrize("mangled, readable", [
    ("_ZN3art5Table4TrimEv", "art::Table::Trim()"),
    ("_ZN3art5Table4TrimEv@@ART_1", "art::Table::Trim()@@ART_1"),
    ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
    ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
    ("_RNvCsaFGhash_7mycrate7CFGuard", "mycrate::CFGuard"),
    ("_RINvC1a1bFG_RL0_hEuE", "a::b::<for<'a> fn(&'a u8)>"),
    pytest.param("_ZN" + "9long_name" * 200 + "Ev", "::".join(["long_name"] * 200) + "()",
                 id="long"),
    ("_Znot_a_name", "_Znot_a_name"),
    ("i", "i"),
    ("clear\x1b[2J\nscreen", "clear\\x1b[2J\\x0ascreen"),
])
def test_names_are_demangled_and_stay_text(mangled, readable):
    path = ElfWriter().symbols([Symbol(mangled, 0x10, 4)]).write("file")
    assert symbolize(path, [0x12]) == [f"{readable}+0x2"]


DOUBLING = "1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E"
                              for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")


@pytest.mark.parametrize("mangled", [
    f"_Z1f{DOUBLING}", f"_Z1fDpFv{DOUBLING}E", "_RNvC1a1bIC1aFGzzzzzzzzzz_EuE", "_RINvC1a1bB_E",
    "_Z1f" + "F" * 8000, "_Z1f" + "P" * 9000 + "i", "_Z1fIiEv" + "1AIRT_E" * 1100,
], ids=["output", "search for a pack", "lifetimes", "cycle", "depth", "length", "stack"])
def test_a_name_that_expands_without_end_is_left_mangled(mangled):
    path = ElfWriter().symbols([Symbol(mangled, 0x10, 4), Symbol("_Z1gv", 0x20, 4)]).write("file")
    assert symbolize(path, [0x10, 0x20]) == [f"{mangled}+0x0", "g()+0x0"]


@pytest.fixture
def small():
    return ElfWriter().symbols([Symbol("f", 0x1a0, 16)]).write("small")


@pytest.mark.parametrize("typed", [
    "0x1a1\n0\n", "1A1\r\n0x0\r\n", "\ufeff0X01a1\n\n  0", "1a1, 0", "0x00000000000001a1\t00\n"])
def test_addresses_as_people_write_them(small, typed):
    assert heaptap("symbolize", small, input=typed).stdout == "0x1a1 f+0x1\n0x0 ??\n"


@pytest.mark.parametrize("word", ["main", "0x", "1a1g", "0x1+4", "1" * 17])
def test_a_malformed_address_is_an_error(small, word):
    result = heaptap("symbolize", small, "1a0", word, status=2)
    assert f"'{word}' is not an address" in result.stderr and not result.stdout
    result = heaptap("symbolize", small, input=f"1a0\n{word}\n1a1\n", status=1)
    assert f"'{word}' is not an address" in result.stderr and result.stdout == "0x1a0 f+0x0\n"


def test_each_line_is_answered_before_the_next_is_read(small, spawn):
    process = spawn(HEAPTAP, "symbolize", small)
    for address, answer in [("1a2", "0x1a2 f+0x2\n"), ("5", "0x5 ??\n")]:
        print(address, file=process.stdin, flush=True)
        assert process.stdout.readline() == answer


def test_a_file_that_shrinks_meanwhile_gives_misses(spawn):
    path = ElfWriter().symbols(tangled_symbols(random.Random(1), 600)).write("file")
    process = spawn(HEAPTAP, "symbolize", path)
    print("0", file=process.stdin, flush=True)
    process.stdout.readline()
    os.truncate(path, 0)
    assert process.communicate("\n".join(map(hex, WARM_UP)))[0].count("??") == len(WARM_UP)
    assert process.returncode == 0


def test_what_is_not_an_elf_file_is_named(small):
    pathlib.Path("text").write_text("#!/bin/sh\n" * 20)
    pathlib.Path("empty").touch()
    pathlib.Path("cut").write_bytes(pathlib.Path(small).read_bytes()[:30])
    os.mkfifo("fifo")
    for path, cause in [("text", "not an ELF file"), ("empty", "not an ELF file"),
                        ("cut", "truncated"), ("fifo", "pipe"), (".", "folder"),
                        ("missing", "No such file")]:
        assert cause in heaptap("symbolize", path, "0", status=1).stderr


def test_a_full_disk_is_an_error(small):
    with open("/dev/full", "w") as full:
        heaptap("symbolize", small, "0", status=1, capture_output=False, stdout=full)


def with_little_memory():
    resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))


@pytest.mark.parametrize("mebibytes", [250, 4096])
def test_a_decompression_bomb_is_a_miss(mebibytes):
    inner = ElfWriter().symbols([Symbol("f", 0x10, 4)]).contents()
    bomb = lzma.compress(inner) + lzma.compress(bytes(1 << 20), preset=0) * mebibytes
    path = ElfWriter().section(".gnu_debugdata", bomb).write("bomb")
    assert heaptap("symbolize", path, "10", preexec_fn=with_little_memory).stdout == "0x10 ??\n"


def test_a_huge_xz_dictionary_is_not_allocated():
    inner = ElfWriter().symbols([Symbol("f", 0x10, 4)]).contents()
    packed = lzma.compress(inner, filters=[
        {"id": lzma.FILTER_LZMA2, "dict_size": 256 << 20, "mf": lzma.MF_HC3}])
    path = ElfWriter().section(".gnu_debugdata", packed).write("file")
    assert heaptap("symbolize", path, "10", preexec_fn=with_little_memory).stdout == "0x10 f+0x0\n"


def test_an_absurdly_long_name_is_a_miss_however_it_is_read():
    path = ElfWriter().symbols([Symbol("x" * 300_000, 0x10, 4), Symbol("f", 0x20, 4)]).write("file")
    assert symbolize(path, [0x10, 0x20] * 500) == ["??", "f+0x0"] * 500
