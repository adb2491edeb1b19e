"""The Python interpreters that the tests trace. docs/python.md says how to add more."""

import functools
import os
import pathlib
import platform

import heaps
from harness import execute, fetch

OWN = "/usr/bin/python3"
DEBIAN = {"3.9": "2.31", "3.13": "2.41", "3.14": "newest"}  # and the glibc of its release
ADDED = os.environ.get("PYTHONS", "").split()
INSTALLED = [OWN, *ADDED]
ALL = [*INSTALLED, *DEBIAN]


@functools.cache
def command(python):
    """The words that start an interpreter."""
    if python not in DEBIAN:
        return [python]
    cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
    root = cache / "heaptap" / f"python{python}"
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    fetch("fetch-debian", "--depth", "0", heaps.SUITES[DEBIAN[python]], architecture, root,
          f"python{python}-minimal", f"libpython{python}-minimal", f"libpython{python}-stdlib",
          "libexpat1", "zlib1g", "libgcc-s1")
    libraries = f"lib/{platform.machine()}-linux-gnu"
    glibc = heaps.glibc_root(DEBIAN[python]) / libraries
    words = [next(glibc.glob("ld-linux*")), "--library-path",
             f"{glibc}:{root / libraries}:{root / 'usr' / libraries}",
             root / f"usr/bin/python{python}"]
    # Packages come without bytecode, and compiling under a trace takes long.
    execute(*words, "-ESc", "import asyncio, contextlib, json, threading, traceback")
    return words
