"""Drives tests/programs/own_books.c, and compares its books with a scan."""

import json
import os
import pathlib
import platform

from harness import execute, heaptap, program, wait_until

SCUDO_FILE = f"libclang_rt.scudo_standalone-{platform.machine()}.so"


def scudo(**settings):
    """The environment that makes scudo a program's allocator."""
    library = execute("clang", f"-print-file-name={SCUDO_FILE}").stdout.strip()
    return {"LD_PRELOAD": library, **settings}


def scan(pid, *flags):
    document = json.loads(heaptap("scan", pid, "--format", "json", *flags).stdout)
    return document["processes"][0]["scan"]


class Bookkeeper:
    """A running own_books. `books` is its latest answer."""

    def __init__(self, spawn, path=None, **environment):
        self.process = spawn(path or program("own_books.c"), env={**os.environ, **environment})
        self.pid = self.process.pid
        self.read_books()

    def read_books(self):
        self.books = json.loads(self.process.stdout.readline())
        if "held_blocks" in self.books:
            wait_until(self.is_asleep)

    def is_asleep(self):
        threads = pathlib.Path(f"/proc/{self.pid}/task").glob("*/status")
        try:
            return all("S (sleeping)" in thread.read_text() for thread in threads)
        except (FileNotFoundError, ProcessLookupError):
            return False

    def ask(self, *requests):
        for request in requests:
            print(request, file=self.process.stdin, flush=True)
            self.read_books()
        return self.books

    def scan(self, *flags):
        return scan(self.pid, *flags)


def assert_lost_found(found, books, share=0.97):
    assert share * books["lost_blocks"] <= found["lost_blocks"] <= books["lost_blocks"]
    assert found["lost_bytes"] <= books["lost_bytes"]


def assert_scan_is_exact(target):
    """For a fresh target. The first scan counts the blocks of the C library."""
    before = target.scan()
    assert before["lost_blocks"] == 0
    books = target.ask("fill 4000", "end", "fill 1000", "lose 500")
    after = target.scan()
    for unit in ("blocks", "bytes"):
        assert after[unit] - before[unit] == books[f"held_{unit}"] + books[f"lost_{unit}"], unit
    assert_lost_found(after, books)


def assert_churn_is_no_leak(target, *flags, scans=2):
    """A block that is handed out but not yet filled has stale pointers, which may hide leaks."""
    target.ask("fill 2000", "churn")
    assert [target.scan()["lost_blocks"] for _ in range(scans)] == [0] * scans
    books = target.ask("lose 500", "churn")
    assert_lost_found(target.scan(*flags), books, share=0.9)
    target.ask("rest")
    assert_lost_found(target.scan(), books)
