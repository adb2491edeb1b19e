"""Damaged files of every kind, under ASan and UBSan. Set FUZZ_SEED and FUZZ_ROUNDS for more."""

import os

import pytest

from elf_tools import add_mini_debug_info, without_section_headers
from elf_writer import ARM, ElfWriter, Symbol
from harness import BUILD, execute, program

SEED = os.environ.get("FUZZ_SEED", 1)
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 400))
SYMBOLS = [Symbol(f"_ZN3art5Table{len(str(i)) + 1}f{i}Ev", 0x1001 + 16 * i, 12) for i in range(300)]


def compiled(*flags):
    return program("inlined.cc", "-DVARIANT=1", *flags)


def with_debuglink():
    execute("objcopy", "--only-keep-debug", compiled("-g1"), "file.debug")
    execute("objcopy", "--strip-debug", "--add-gnu-debuglink=file.debug", compiled("-g1"), "file")
    return "file"


SAMPLES = {
    "32 bits, big-endian": lambda: ElfWriter(32, ">", ARM).symbols(SYMBOLS).write("file"),
    "xz blocks": lambda: ElfWriter(32, "<", ARM).mini_debug_info(SYMBOLS).write("file"),
    "one xz block": lambda: add_mini_debug_info(compiled(), "file"),
    "no section headers": lambda: without_section_headers(compiled("-rdynamic", "-s"), "file"),
    "DWARF": lambda: compiled("-g1"),
    "packed DWARF": lambda: compiled("-g1", "-gz", "-fno-asynchronous-unwind-tables"),
    "debuglink": with_debuglink,
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_damage_gives_errors_and_misses(sample):
    result = execute(BUILD / "fuzz-elf", SEED, ROUNDS, SAMPLES[sample](), errors="replace",
                     timeout=60 + ROUNDS / 10)
    assert int(result.stdout.split()[0]) > ROUNDS, "the damage should leave much readable"
