"""heaptap bench: its cases, its figures and its two formats. No test depends on a speed."""

import gzip
import json
import lzma
import os
import pathlib
import re
import shutil
import tempfile

import pytest

from elf_writer import ARM, ElfWriter, Symbol
from harness import HEAPTAP, IS_ROOT, execute, heaptap, needs_root

LIBC = execute("gcc", "-print-file-name=libc.so.6").stdout.strip()
PATTERNS = ["not_present", "find_single", "find_single_many_times", "find_multiple", "miss_in_text"]
ANDROID_HITS = {
    "libart_arm.so": [0x22b2bc, 0xd5d30, 0x1312e8, 0x13582e, 0x1389c8],
    "boot_arm.oat": [0x138638, 0x84350, 0x14df18, 0x1f3a38, 0x1f3ca8],
    "libpac.so": [0x202aec, 0x23e74c, 0xd000c, 0x201b10, 0x183060],
}


def bench(*arguments, **options):
    output = heaptap("bench", "--format", "json", "--min-time", "0", *arguments, **options).stdout
    return json.loads(output)


def stand_in(name):
    """A file with functions where Android's has them."""
    symbols = [Symbol(f"f{hit}", hit + 1, 4) for hit in ANDROID_HITS[name]]
    return ElfWriter(32, machine=ARM).mini_debug_info(symbols).contents()


@pytest.fixture
def android():
    folder = pathlib.Path("android")
    (folder / "tests/files").mkdir(parents=True)
    (folder / "libart_arm.so.gz").write_bytes(gzip.compress(stand_in("libart_arm.so")))
    (folder / "tests/files/boot_arm.oat").write_bytes(stand_in("boot_arm.oat"))
    (folder / "libpac.so.xz").write_bytes(lzma.compress(stand_in("libpac.so")))
    return folder


def test_the_android_cases(android):
    document = bench("--android", android)
    rows = document["benchmarks"]
    assert document["context"]["allocator"].startswith("glibc 2.")
    assert [row["name"] for row in rows] == [
        f"BM_symbol_{pattern}{suffix}"
        for suffix in ["", "_from_sorted", "_libpac"] for pattern in PATTERNS]
    assert [row["hits"] for row in rows] == [0, 1, 15, 5, 0] * 3
    for row in rows:
        assert 0 < row["real_time"] < row["open_and_lookup_ns"] and row["time_unit"] == "ns"
        for figure in ["ALLOCATED_BYTES", "RSS_BYTES"]:
            assert 0 <= row[f"MIN_{figure}"] <= row[f"AVG_{figure}"] <= row[f"MAX_{figure}"]


@pytest.mark.parametrize("contents, cause", [
    (gzip.compress(stand_in("libpac.so")), "BM_symbol_find_single: 0 of its addresses were found"),
    (gzip.compress(stand_in("libart_arm.so"))[:-9], "cannot unpack"),
    (gzip.compress(b"<html>"), "libart_arm.so.gz is not an ELF file"),
], ids=["other", "cut", "html"])
def test_a_wrong_android_file_is_an_error(android, contents, cause):
    (android / "libart_arm.so.gz").write_bytes(contents)
    assert cause in heaptap("bench", "--android", android, "--min-time", "0", status=1).stderr


def test_missing_android_files(android):
    (android / "libpac.so.xz").unlink()
    result = heaptap("bench", "--android", android, "--list")
    assert len(result.stdout.split()) == 10 and "no libpac.so" in result.stderr
    assert "platform/system/unwinding" in heaptap("bench", "--android", ".", status=1).stderr


def test_this_machines_libraries():
    names = [row["name"] for row in bench()["benchmarks"]]
    assert {f"BM_symbol_{pattern}/libc.so.6" for pattern in PATTERNS} <= set(names)
    assert any(name.startswith("BM_cfi_cold_lookup/libLLVM") for name in names)


def test_addresses_filter_repetitions_and_minimum_time(android):
    [row] = bench(android / "libpac.so.xz", "--addresses", "0xd000c,0,183060")["benchmarks"]
    assert (row["addresses"], row["hits"]) == ("0xd000c,0x0,0x183060", 2)

    rows = bench(LIBC, "--filter", "single/|multiple", "--repetitions", "2")["benchmarks"]
    assert [(row["family_index"], row["repetition_index"], row["iterations"]) for row in rows] == [
        (0, 0, 5), (0, 1, 5), (1, 0, 5), (1, 1, 5)]
    [row] = bench(LIBC, "--filter", "not_present", "--min-time", "500ms")["benchmarks"]
    assert row["iterations"] > 5


@pytest.mark.parametrize("arguments", [["--addresses", "0"], [LIBC, "--addresses", "zz"],
                                       [LIBC, "--filter", "("], [LIBC, "--filter", "nothing"]])
def test_usage_errors(arguments):
    heaptap("bench", *arguments, status=2)


@needs_root
def test_both_sides_agree_on_a_block_that_malloc_maps():
    symbols = [Symbol(f"f{i}", 0x1000 + 16 * i, 8) for i in range(50_000)]
    path = ElfWriter().mini_debug_info(symbols, block_bytes=1 << 30).write("file")
    [row] = bench(path, "--addresses", "1000",
                  env={"MALLOC_MMAP_THRESHOLD_": "131072"})["benchmarks"]
    kept_bytes = row["MALLOC_BYTES"] - row["FREE_BYTES"]
    assert 24 * len(symbols) < kept_bytes < row["PEAK_BYTES"] <= row["MALLOC_BYTES"]
    assert row["MIN_ALLOCATED_BYTES"] == pytest.approx(kept_bytes, rel=0.02)
    assert row["MIN_RSS_BYTES"] == pytest.approx(kept_bytes, rel=0.1)
    assert sum(size["count"] for size in row["histogram"]) == (
        row["MALLOC_CALLS"] * row["histogram_iterations"])


@needs_root
def test_the_table():
    table = heaptap("bench", LIBC, "--min-time", "0").stdout
    assert re.search(r"^BM_symbol_find_single/libc.so.6( +[\d,]+){12}$", table, re.MULTILINE)
    assert re.search(r"^BM_symbol_find_single/libc.so.6( +\d+:\d+)+$", table, re.MULTILINE)


def test_without_privileges_the_kernels_columns_are_left_out():
    as_nobody = {"user": 65534, "group": 65534, "extra_groups": []} if IS_ROOT else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        command = [shutil.copy(HEAPTAP, folder), "bench", LIBC, "--min-time", "0"]
        table = execute(*command, cwd=folder, **as_nobody).stdout
        document = json.loads(execute(*command, "--format", "json", cwd=folder, **as_nobody).stdout)
    reason = document["context"]["kernel_counters_omitted"]
    assert "BPF" in reason and reason in table and "mallocs" not in table
    assert all("MALLOC_CALLS" not in row and row["AVG_RSS_BYTES"] is not None
               for row in document["benchmarks"])
