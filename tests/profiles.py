"""Writes profile files as docs/profile-format.md describes them, for tests of reports."""

import collections
import pathlib
import struct
import zlib

MAGIC = b"HEAPTAP\n"
STRINGS, PROFILE, LOSSES, NOTICES, PROCESS = range(1, 6)
STORED_AS_STEPS = {"module", "address", "first_frame", "caller", "stack"}
NO_MODULE = 2**32 - 1
SECOND = 10**9
RUNNING, EXITED, KILLED, OUT_OF_MEMORY, EXEC = range(5)
LEVEL, GROWING, TURNOVER = range(1, 4)
ORIGIN_ATTACH = 2
SNAPSHOT, TARGET_ENDED, DURATION, INTERRUPTED, OVERHEAD = range(5)
UNMEASURED = -1

Frame = collections.namedtuple("Frame", "function file line module inlined",
                               defaults=(None, 0, "/bin/app", False))


class Sizes(collections.Counter):
    """A histogram, as {size: count}."""


def size_bin(size):
    shift = max(0, size.bit_length() - 4)
    return 8 * shift + (size >> shift)


def site(stack, size=100, allocations=1, live=None, **fields):
    """A site of blocks of one size. The stack is a list, innermost first, or names and spaces."""
    live = allocations if live is None else live
    frames = stack.split() if isinstance(stack, str) else stack
    return {"stack": [frame if isinstance(frame, Frame) else Frame(frame) for frame in frames],
            "stack_complete": bool(frames), "allocations": allocations, "samples": allocations,
            "allocated_bytes": size * allocations, "live_blocks": live, "live_bytes": size * live,
            "bytes_at_peak": size * max(live, 1), "temporary": allocations - live,
            "sizes": Sizes({size: allocations}), **fields}


def process(*sites, name="app", pid=100, **fields):
    """A process that exited 0, with the totals that its sites add up to."""
    def total(key):
        return sum(site[key] for site in sites)

    freed = Sizes()
    for each in sites:
        freed.update({size: count - each["live_blocks"] for size, count in each["sizes"].items()})
    totals = {key: total(key)
              for key in ("allocations", "allocated_bytes", "live_blocks", "live_bytes")}
    totals.update(frees=total("allocations") - total("live_blocks"), failed=0, unmatched_frees=0,
                  freed_bytes=total("allocated_bytes") - total("live_bytes"),
                  peak_bytes=total("bytes_at_peak"))
    totals.update(fields.pop("totals", {}))
    return {"pid": pid, "name": name, "command": name, "allocator": 1, "ending": EXITED,
            "start_seconds": 0, "end_seconds": 60 * SECOND, "overhead_seconds": SECOND // 10,
            "totals": totals, "sites": list(sites),
            "histograms": {"allocation": Sizes(sum((each["sizes"] for each in sites), Sizes())),
                           "free": Sizes(+freed)},
            **fields}


def number(value):
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7f | 0x80)
        value >>= 7
    return bytes(encoded) + bytes([value])


def tagged(tag, payload):
    return number(tag) + number(len(payload)) + payload


class Encoder:
    def __init__(self):
        self.strings = {}
        self.modules = {}
        self.locations = {}
        self.nodes = {}

    @staticmethod
    def index(table, key):
        return table.setdefault(key, len(table))

    def string(self, text):
        encoded = text.encode() if isinstance(text, str) else text
        return 0 if text is None else self.index(self.strings, encoded) + 1

    def stack(self, frames):
        node, location = 0, ()
        for frame, callee in reversed(list(zip(frames, [None, *frames]))):
            location = (frame, *location)
            if not (callee and callee.inlined):
                node = self.index(self.nodes, (node, self.index(self.locations, location))) + 1
                location = ()
        return node

    def stacks(self):
        frames, locations = [], []
        for location in self.locations:
            module = location[0].module
            locations.append({
                "module": self.index(self.modules, module) if module else NO_MODULE,
                "address": 0x1000 + 16 * len(locations),
                "first_frame": len(frames), "frame_count": len(location)})
            frames += [{"function": frame.function, "file": frame.file, "line": frame.line}
                       for frame in location]
        return {"modules": [{"path": path, "build_id": f"{index + 0xb1d0:x}"}
                            for path, index in self.modules.items()],
                "frames": frames, "locations": locations,
                "nodes": [{"caller": caller, "location": location}
                          for caller, location in [(0, 0), *self.nodes]]}

    def cell(self, value):
        if isinstance(value, Sizes):
            bins = collections.Counter()
            for size, count in value.items():
                bins[size_bin(size)] += count
            order = sorted(bins)
            return number(len(bins)) + b"".join(number(bin - before - 1) + number(bins[bin])
                                                for before, bin in zip([-1, *order], order))
        if isinstance(value, list):
            return tagged(len(value), self.columns(value))
        if isinstance(value, int):
            return number(2 * value if value >= 0 else -2 * value - 1)
        return number(self.string(value))

    def column(self, name, values):
        if type(values[0]) is dict:
            return self.columns(values)
        if name == "stack":
            values = [self.stack(value) if isinstance(value, list) else value for value in values]
        if name in STORED_AS_STEPS:
            values = [value - before for before, value in zip([0, *values], values)]
        return b"".join(map(self.cell, values))

    def columns(self, rows):
        """A number that only some of the rows have is 0 in the others."""
        names = dict.fromkeys(name for row in rows for name in row)
        return b"".join(
            tagged(self.string(name), self.column(name, [row.get(name, 0) for row in rows]))
            for name in names)


def pack(body, version=1):
    return MAGIC + struct.pack("<IQ", version, len(body)) + zlib.compress(body)


def save(path, *processes, losses=(), notices=(), extra_sections=b"", **fields):
    """losses holds the counts by cause, in the order of the format. Returns the path."""
    encoder = Encoder()
    sections = b"".join(tagged(PROCESS, encoder.columns([each])) for each in processes)
    sections += tagged(LOSSES, b"".join(map(number, losses)))
    sections += tagged(NOTICES, b"".join(map(encoder.cell, notices)))
    header = encoder.columns([{
        "has_stacks": True, "sample_bytes": 0, "stop_reason": TARGET_ENDED,
        "start_unix_seconds": 0, "duration_seconds": 60 * SECOND, "stacks": encoder.stacks(),
        **fields}])
    strings = b"".join(text + b"\0" for text in encoder.strings)
    pathlib.Path(path).write_bytes(
        pack(tagged(STRINGS, strings) + tagged(PROFILE, header) + sections + extra_sections))
    return path
