"""A suppression hides the leaks that it hides from LeakSanitizer itself."""

import os
import pathlib
import re
import shutil

from harness import execute, program, report, trace

SIZES = {*range(1001, 1010), 1024}
HIDDEN_BY = {
    "calloc": {1002, 1008},
    "realloc$": {1003, 1004},
    "malloc$": {1001, 1009},
    "posix_memalign": {1005},
    "valloc": {1006},
    "aligned_alloc": {1024},
    "operator new": {1007},
    "libstdc++": set(),
    "libkinds.so.1$": {1009},
    "/libs/libkinds.so.1$": {1009},
    "^libkinds.so.1$": set(),
    "lose_blocks": SIZES,
}


def test_rules_hide_what_leak_sanitizer_hides(engine, monkeypatch):
    library = program("leak_kinds.cc", "-DLIBRARY", "-shared", "-fPIC",
                      "-Wl,-soname,libkinds.so.1")
    os.mkdir("libs")
    shutil.copy(library, "libs/libkinds.so.1.2.3")
    os.symlink("libkinds.so.1.2.3", "libs/libkinds.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.path.abspath("libs"))
    monkeypatch.setenv("LSAN_OPTIONS", "suppressions=known.supp:use_stacks=0:use_registers=0:"
                       "fast_unwind_on_malloc=0")
    sanitized = program("leak_kinds.cc", str(library), "-fsanitize=leak")
    trace(program("leak_kinds.cc", str(library)), engine=engine)

    for rule, hidden in HIDDEN_BY.items():
        pathlib.Path("known.supp").write_text(f"leak:{rule}\n")
        theirs = re.findall(r"leak of (\d+) byte", execute(sanitized, status=None).stderr)
        [process] = report("trace.heap", "--suppressions", "known.supp")["processes"]
        ours = {site["live_bytes"] for site in process["sites"]}
        assert SIZES - set(map(int, theirs)) == hidden, rule
        assert SIZES - ours == hidden, rule
