"""Separate debug files, source lines and inlined frames."""

import json
import os
import pathlib
import random
import re
import shutil

import pytest

from elf_tools import add_mini_debug_info, build_id, functions_of, section_span
from harness import execute, heaptap, program


def sample(*flags, variant=1, compiler=None):
    return program("inlined.cc", f"-DVARIANT={variant}", *flags, compiler=compiler)


def hidden_function(path):
    return next(span for span, names in functions_of(path).items()
                if any("hidden_function" in name for name in names))


def lines_at(path, addresses, *flags):
    return heaptap("symbolize", "--lines", "--no-demangle", *flags, path,
                   input="\n".join(map(hex, addresses)))


def our_frames(path, addresses, *flags):
    """For each address, [(function, file name, line)]."""
    output = lines_at(path, addresses, *flags).stdout
    return [[(function, os.path.basename(file), int(line))
             for function, file, line in re.findall(r"^    (.*) at (.*):(\d+)$", block, re.M)]
            for block in re.split(r"^0x", output, flags=re.M)[1:]]


def llvm_frames(path, addresses):
    output = execute("llvm-symbolizer", "--output-style=JSON", "--no-demangle", "--obj", path,
                     input="\n".join(map(hex, addresses)) + "\n").stdout
    return [[(frame["FunctionName"], os.path.basename(frame["FileName"]) or "??", frame["Line"])
             for frame in json.loads(line)["Symbol"]] for line in output.splitlines()]


def code_addresses(path):
    return [address for (start, size), names in functions_of(path).items()
            if names != {"_start"} for address in range(start, start + size, 3)]


def assert_frames_agree(path, original, *flags):
    addresses = code_addresses(original)
    ours, theirs = our_frames(path, addresses, *flags), llvm_frames(original, addresses)
    assert max(map(len, ours)) > 3
    for address, frames, expected in zip(addresses, ours, theirs, strict=True):
        # Aliases and suffixes make the outermost function's name a matter of choice.
        assert [frame[1:] for frame in frames] == [frame[1:] for frame in expected], hex(address)
        for (name, *_), (plain, *_) in zip(frames[:-1], expected):
            assert name == plain or name.endswith(f"::{plain}"), hex(address)


@pytest.mark.parametrize("compiler, flags", [
    ("g++", "-gdwarf-4"), ("g++", "-gdwarf-5"), ("g++", "-gz=zlib"), ("g++", "-gz=zlib-gnu"),
    ("g++", "-flto"), ("clang++", "-gdwarf-4"),
    ("clang++", "-gdwarf-5 -ffunction-sections -Wl,--gc-sections")])
def test_lines_and_inlined_frames_agree_with_llvm(compiler, flags):
    path = sample(*flags.split(), compiler=compiler)
    assert_frames_agree(path, path)


@pytest.mark.parametrize("flags", [(), ("-flto",)])
def test_inlined_functions_of_one_file_are_named_with_their_class(flags):
    output = lines_at(sample(*flags), code_addresses(sample(*flags))).stdout
    assert " (anonymous namespace)::pool::take at " in output
    assert " (anonymous namespace)::pool::take::{lambda}::operator() at " in output


def test_code_that_the_linker_dropped_lends_no_lines():
    pathlib.Path("a.c").write_text(
        "volatile int n; static inline void step(int i) { n += i; }\n"
        "int main(void) {" + "n *= 3;" * 20 + "}\n"
        "void dropped(void) {\n" + "step(1);\n" * 1000 + "}\n")
    execute("gcc", "-O1", "-g", "-ffunction-sections", "-Wl,--gc-sections", "a.c")
    for frames in our_frames("a.out", code_addresses("a.out")):
        assert frames == [("main", "a.c", 2)]


def test_dwarf_packed_with_zstd():
    execute("objcopy", "--compress-debug-sections=zstd", sample(), "app")
    assert_frames_agree("app", sample())


def test_the_compilers_suffix_is_no_part_of_a_frame():
    start, _ = hidden_function(sample())
    assert "hidden_function.constprop.0" in heaptap("symbolize", sample(), hex(start)).stdout
    assert our_frames(sample(), [start])[0][-1][0] == "hidden_function"


def split(original, debug_path, link=True):
    """Leaves ./app, stripped, and its debug file."""
    pathlib.Path(debug_path).parent.mkdir(parents=True, exist_ok=True)
    execute("objcopy", "--only-keep-debug", original, debug_path)
    flags = [f"--add-gnu-debuglink={debug_path}"] if link else []
    execute("objcopy", "--strip-all", *flags, original, "app")


def name_in_app(original, *flags):
    result = heaptap("symbolize", *flags, "app", hex(hidden_function(original)[0]))
    return result.stdout.split()[1].split(".")[0], result.stderr


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
@pytest.mark.parametrize("place", ["app.debug", ".debug/app.dbg", ".debug/app"])
def test_a_debuglink_is_followed(place, flags):
    split(sample(*flags), place)
    assert name_in_app(sample(*flags)) == ("hidden_function", "")


def test_a_debuglink_is_followed_from_where_a_symbolic_link_leads():
    split(sample(), "app.debug")
    os.mkdir("bin")
    os.symlink("../app", "bin/app")
    assert_frames_agree("bin/app", sample())


@pytest.mark.parametrize("place", [".build-id/{head}/{tail}.debug", "{head}{tail}/debuginfo",
                                   "usr/bin/app.debug", "any/name at all"])
def test_a_folder_of_symbols_may_have_any_layout(place):
    identity = build_id(sample())
    split(sample(), "symbols/" + place.format(head=identity[:2], tail=identity[2:]), link=False)
    shutil.copy("app", "symbols/a stripped copy")
    shutil.copy(sample(variant=2), "symbols/app")
    assert name_in_app(sample()) == ("??", "")
    assert name_in_app(sample(), "--symbols", "symbols") == ("hidden_function", "")


def test_the_systems_debug_files_are_found_by_build_id():
    libc = execute("gcc", "-print-file-name=libc.so.6").stdout.strip()
    identity = build_id(libc)
    debug_file = f"/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug"
    [start] = [span[0] for span, names in functions_of(debug_file).items() if "_int_free" in names]
    assert our_frames(libc, [start])[0][-1][:2] == ("_int_free", "malloc.c")


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_a_debug_file_of_another_build_is_refused(flags):
    split(sample(*flags), "app.debug")
    execute("objcopy", "--only-keep-debug", sample(*flags, variant=2), "app.debug")
    name, notice = name_in_app(sample(*flags))
    assert name == "??" and "another build" in notice and notice.count("\n") == 1


@pytest.mark.parametrize("damage", [
    lambda contents: contents[:len(contents) // 2],
    lambda contents: contents.replace(b"hidden_function", b"mangled_garbage")])
def test_a_damaged_debug_file_is_refused(damage):
    split(sample(), "app.debug")
    debug_file = pathlib.Path("app.debug")
    debug_file.write_bytes(damage(debug_file.read_bytes()))
    name, notice = name_in_app(sample())
    assert name == "??" and "damaged" in notice


def overwrite_middle(path, section):
    contents, span = bytearray(pathlib.Path(path).read_bytes()), section_span(path, section)
    middle = (span.start + span.stop) // 2
    contents[middle:middle + 16] = bytes(range(16))
    pathlib.Path("app").write_bytes(contents)


def test_damaged_dwarf_leaves_the_symbols():
    overwrite_middle(sample("-gz=zlib"), ".debug_info")
    name, notice = name_in_app(sample("-gz=zlib"), "--lines")
    assert name == "hidden_function" and "damaged" in notice


@pytest.mark.parametrize("section", [".debug_line", ".debug_abbrev"])
def test_unpacked_dwarf_that_is_noise_is_noticed(section):
    contents, span = bytearray(sample().read_bytes()), section_span(sample(), section)
    contents[span] = random.Random(1).randbytes(span.stop - span.start)
    pathlib.Path("app").write_bytes(contents)
    name, notice = name_in_app(sample(), "--lines")
    assert name == "hidden_function" and "damaged" in notice


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("filling", [b"\0", b"\xff"])
def test_what_scattered_damage_costs_is_counted(compiler, filling):
    path = sample(compiler=compiler)
    addresses, span = code_addresses(path), section_span(path, ".debug_info")
    sound = lines_at(path, addresses)
    assert not sound.stderr
    costly = 0
    for at in range(span.start, span.stop - 64, (span.stop - span.start) // 20):
        contents = bytearray(path.read_bytes())
        contents[at:at + 64] = filling * 64
        pathlib.Path("app").write_bytes(contents)
        result = lines_at("app", addresses)
        lost = sum(ours.count(" at ") < whole.count(" at ") for ours, whole in zip(
            result.stdout.split("\n0x"), sound.stdout.split("\n0x"), strict=True))
        if lost:
            costly += 1
            assert int(re.search(r"damaged.*: (\d+) of", result.stderr)[1]) >= lost, at
    assert costly


def test_damaged_mini_debug_info_is_refused():
    overwrite_middle(add_mini_debug_info(sample(), "stripped"), ".gnu_debugdata")
    name, notice = name_in_app(sample(), "--lines")
    assert name == "??" and "damaged" in notice


def test_what_dwz_moved_to_a_shared_file():
    shutil.copy(sample(), "app")
    shutil.copy(sample(variant=2), "other")
    execute("dwz", "--multifile", "common.debug", "--multifile-name",
            os.path.abspath("common.debug"), "app", "other")
    assert_frames_agree("app", sample())

    # Opening this would block libdw for ever, if it looked for the file by itself.
    os.renames("common.debug", "symbols/moved")
    os.mkfifo("common.debug")
    start, _ = hidden_function(sample())
    assert our_frames("app", [start])[0][-1][0] == "hidden_function"
    assert "incomplete" in lines_at("app", code_addresses("app")).stderr
    assert_frames_agree("app", sample(), "--symbols", "symbols")
