"""What the tests of --inject share."""

import pathlib

from harness import heaptap


def mappings(pid):
    return [line.split(maxsplit=5) for line in
            pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines()]


def gate_mappings(pid):
    return [fields[0] for fields in mappings(pid) if "heaptap-gate" in fields[-1]]


def changed_files(pid):
    """The files whose code in the process differs from their code on disk."""
    changed = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, rights, offset, _, _, *name in mappings(pid):
            if "x" not in rights or not name or not pathlib.Path(name[0]).is_file():
                continue
            start, end = (int(address, 16) for address in span.split("-"))
            with open(name[0], "rb") as file:
                file.seek(int(offset, 16))
                original = file.read(end - start)
            memory.seek(start)
            if memory.read(len(original)) != original:
                changed.add(pathlib.Path(name[0]).name)
    return changed


def cycle(pid, **options):
    """Goes in, samples for a moment, and comes out."""
    return heaptap("attach", "--inject", pid, "-d", "20ms", "-q", "-o", "cycle.heap", **options)
