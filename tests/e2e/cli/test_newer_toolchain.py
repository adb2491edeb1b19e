"""The build with what Debian 13 has: newer kernel headers, and a clang that emits other code."""

import os
import platform

from harness import ROOT, execute, needs_root
from releases import unpack


@needs_root
def test_the_probes_build_and_load(tmp_path):
    headers = unpack("trixie", "linux-libc-dev") / "usr/include"
    environment = {"PATH": os.environ["PATH"],
                   "C_INCLUDE_PATH": f"{headers}:{headers}/{platform.machine()}-linux-gnu"}
    execute("make", "-C", ROOT, "-j2", f"BUILD={tmp_path}", "CLANG=clang-19", "CFLAGS=-O0",
            env=environment, timeout=280)
    assert "load and fire" in execute(tmp_path / "heaptap", "doctor").stdout
