"""What the tests of ELF files share: binutils as the oracle, and symbolize's answers."""

import collections
import lzma
import pathlib
import re

from harness import execute, heaptap

SYMBOL_ROW = re.compile(r"^ *\d+: (\w+) +(\w+) I?FUNC +\w+ +\w+ +\d+ ([^@\n]+)", re.MULTILINE)


def functions_of(path):
    """{(address, size): names} of the functions that readelf lists."""
    functions = collections.defaultdict(set)
    listing = execute("readelf", "--syms", "--wide", path, status=None).stdout
    for value, size, name in SYMBOL_ROW.findall(listing):
        if int(size, 0):
            functions[int(value, 16), int(size, 0)].add(name)
    return functions


def address_of(path, name):
    return next(start for (start, _), names in functions_of(path).items() if name in names)


def build_id(path):
    return re.search(r"Build ID: (\w+)", execute("readelf", "--notes", path).stdout)[1]


def symbolize(path, addresses, *flags):
    """What follows the address in each line."""
    typed = [hex(address) for address in addresses]
    lines = heaptap("symbolize", *flags, path, input="\n".join(typed)).stdout.splitlines()
    assert [line.split(" ", 1)[0] for line in lines] == typed
    return [line.split(" ", 1)[1] for line in lines]


def add_mini_debug_info(unstripped, output):
    """As Fedora does: strips a program, and packs its symbol table into it."""
    execute("objcopy", "--only-keep-debug", unstripped, "mini")
    execute("strip", "--strip-debug", "mini")
    pathlib.Path("mini.xz").write_bytes(lzma.compress(pathlib.Path("mini").read_bytes()))
    execute("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=mini.xz", unstripped, output)
    return output


def without_section_headers(path, output):
    contents = bytearray(pathlib.Path(path).read_bytes())
    contents[0x28:0x30] = bytes(8)
    contents[0x3c:0x40] = bytes(4)
    pathlib.Path(output).write_bytes(contents)
    return output


def section_span(path, name):
    """The slice of the file that a section fills."""
    listing = execute("readelf", "--sections", "--wide", path).stdout
    fields = re.search(rf" {re.escape(name)} +\w+ +\w+ (\w+) (\w+)", listing)
    offset, size = (int(field, 16) for field in fields.groups())
    return slice(offset, offset + size)
