"""Packages of other Debian releases, unpacked in the cache."""

import gzip
import os
import pathlib
import platform
import re

import pytest

from harness import fetch

# The versions that the tests are known to pass with. Sid moves on without us.
KNOWN_IN_SID = {"libc6": "2.43", "libmimalloc3": "3.6.0"}

running_test = None  # set by conftest.py


def upstream_version(root, package):
    with gzip.open(root / "usr/share/doc" / package / "changelog.Debian.gz", "rt") as changes:
        return re.match(r"\S+ \((?:\d+:)?([\d.]+)", changes.readline())[1]


def unpack(suite, package, *others):
    """Returns the root folder. A test may fail if sid has replaced or dropped the package."""
    cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
    root = cache / "heaptap" / f"{package}-{suite}"
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    known = KNOWN_IN_SID[package] if suite == "sid" else None
    is_as_known = False
    try:
        fetch("fetch-debian", "--depth", "0", suite, architecture, root, package, *others)
        is_as_known = known and upstream_version(root, package) == known
    finally:
        if known and not is_as_known:
            running_test.add_marker(pytest.mark.xfail(reason=f"sid offers no {package} {known}"))
    return root
