"""Writes small ELF files of any class and byte order, with the symbols that a test asks for."""

import dataclasses
import lzma
import struct

OBJECT, FUNC, IFUNC = 1, 2, 10
ARM, PPC64, X86_64 = 40, 21, 62
PROGBITS, SYMTAB, STRTAB, DYNSYM = 1, 2, 3, 11


@dataclasses.dataclass(frozen=True)
class Symbol:
    name: str
    value: int
    size: int
    type: int = FUNC
    section: int = 1


def xz_blocks(data, block_bytes):
    """Packs data so that each piece can be unpacked alone."""
    return b"".join(lzma.compress(data[at:at + block_bytes], preset=0)
                    for at in range(0, len(data), block_bytes))


class ElfWriter:
    def __init__(self, bits=64, order="<", machine=X86_64):
        self.is_wide, self.order, self.machine = bits == 64, order, machine
        self.sections = [("", 0, b"", 0, 0), (".text", PROGBITS, b"", 0, 0)]

    def pack(self, layout, *values):
        """In a layout, A stands for a field as wide as an address."""
        return struct.pack(self.order + layout.replace("A", "Q" if self.is_wide else "I"), *values)

    def section(self, name, contents, kind=PROGBITS, link=0, entry_size=0):
        self.sections.append((name, kind, contents, link, entry_size))
        return self

    def entry(self, name, symbol):
        info = 0x10 | symbol.type
        if self.is_wide:
            return self.pack("IBBHAA", name, info, 0, symbol.section, symbol.value, symbol.size)
        return self.pack("IAABBH", name, symbol.value, symbol.size, info, 0, symbol.section)

    def symbols(self, symbols, dynamic=False):
        names, entries = bytearray(1), [bytes(24 if self.is_wide else 16)]
        for symbol in symbols:
            entries.append(self.entry(len(names), symbol))
            names += symbol.name.encode(errors="surrogateescape") + b"\0"
        self.section(".dynstr" if dynamic else ".strtab", names, STRTAB)
        return self.section(".dynsym" if dynamic else ".symtab", b"".join(entries),
                            DYNSYM if dynamic else SYMTAB, len(self.sections) - 1, len(entries[0]))

    def mini_debug_info(self, symbols, block_bytes=2048):
        inner = ElfWriter(64 if self.is_wide else 32, self.order, self.machine).symbols(symbols)
        return self.section(".gnu_debugdata", xz_blocks(inner.contents(), block_bytes))

    def contents(self):
        names = b"".join(row[0].encode() + b"\0" for row in self.sections) + b".shstrtab\0"
        sections = [*self.sections, (".shstrtab", STRTAB, names, 0, 0)]
        header_size = 64 if self.is_wide else 52
        body, headers, name_at = bytearray(), [], 0
        for name, kind, contents, link, entry_size in sections:
            headers.append(self.pack("IIAAAAIIAA", name_at, kind, 0, 0, header_size + len(body),
                                     len(contents), link, 0, 1, entry_size))
            body += contents
            name_at += len(name) + 1
        ident = b"\x7fELF" + bytes([1 + self.is_wide, 1 + (self.order == ">"), 1]) + bytes(9)
        header = self.pack("HHIAAAIHHHHHH", 3, self.machine, 1, 0, 0, header_size + len(body), 0,
                           header_size, 0, 0, len(headers[0]), len(sections), len(sections) - 1)
        return ident + header + body + b"".join(headers)

    def write(self, path):
        with open(path, "wb") as file:
            file.write(self.contents())
        return path
