"""Builds what an Android app is made of, for any architecture, and checks a trace of it."""

import lzma
import pathlib
import shutil
import struct
import zipfile

from harness import execute, program

MEMBER = "lib/abi/libimages.so"
LIBC = "apex/com.android.runtime/lib64/bionic/libc.so"
ALIGNMENT = 16384
ALIGNMENT_FIELD = 0xd935
LOCAL_HEADER_SIZE = 30


def stripped_library(tools):
    """A library with names and unwind tables only in MiniDebugInfo, as Android ships them."""
    library = program("android_library.c", "-shared", "-fPIC", "-nostdlib",
                      "-fno-asynchronous-unwind-tables", "-fno-unwind-tables",
                      "-fomit-frame-pointer", "-fno-ipa-sra", "-Wl,--entry=native_entry",
                      f"-Wl,-z,max-page-size={ALIGNMENT}", compiler=f"{tools}gcc")
    execute(f"{tools}objcopy", "--only-keep-debug", "--remove-section=.debug_[!f]*", library,
            "mini")
    pathlib.Path("mini.xz").write_bytes(lzma.compress(pathlib.Path("mini").read_bytes()))
    execute(f"{tools}objcopy", "--strip-all", "--add-section=.gnu_debugdata=mini.xz", library,
            "stripped.so")
    return pathlib.Path("stripped.so").read_bytes()


def store_aligned(apk, name, data):
    """Adds a member as zipalign leaves it; returns the offset of its data."""
    start = apk.fp.tell() + LOCAL_HEADER_SIZE + len(name) + 4
    padding = -start % ALIGNMENT
    member = zipfile.ZipInfo(name)
    member.extra = struct.pack("<HH", ALIGNMENT_FIELD, padding) + bytes(padding)
    apk.writestr(member, data)
    member.extra = b""  # the zip's directory does not repeat the padding
    return start + padding


def build_app(tools=""):
    """Leaves base.apk and a bionic-like libc in the current folder; returns the app's command."""
    libc = pathlib.Path(LIBC).absolute()
    libc.parent.mkdir(parents=True)
    shutil.copy(program("bionic_libc.c", "-shared", "-fPIC", compiler=f"{tools}gcc"), libc)
    library = stripped_library(tools)
    with zipfile.ZipFile("base.apk", "w") as apk:
        apk.writestr("classes.dex", bytes(99999), zipfile.ZIP_DEFLATED)
        store_aligned(apk, "lib/abi/libunused.so", library)
        offset = store_aligned(apk, MEMBER, library)
        apk.writestr("resources.arsc", b"table")
    return [program("android_app.c", compiler=f"{tools}gcc"), "base.apk", str(offset)]


def assert_app_was_traced(process):
    assert process["allocator"] == "bionic"
    assert_library_was_traced(process)


def assert_library_was_traced(process):
    [site] = [site for site in process["sites"] if site["allocated_bytes"] == 100 * 1234]
    assert (site["allocations"], site["live_blocks"]) == (100, 25)
    assert site["stack_complete"]
    names = [frame["function"] for frame in site["frames"]]
    assert names[:4] == ["new_bitmap", "decode_images", "native_entry", "main"], names
    assert site["frames"][0]["module"].endswith(f"/base.apk!{MEMBER}")
