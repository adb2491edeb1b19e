"""Android's own decoder of the event log, and records to give it."""

import collections
import ctypes
import glob
import re
import struct

from harness import ROOT

HEADER = struct.Struct("<HHiIIIII")
Event = collections.namedtuple("Event", "seconds pid tag text")


class LogEntry(ctypes.Structure):
    _fields_ = [("seconds", ctypes.c_long), ("nanoseconds", ctypes.c_long),
                ("priority", ctypes.c_int), ("uid", ctypes.c_int32), ("pid", ctypes.c_int32),
                ("tid", ctypes.c_int32), ("tag", ctypes.c_void_p), ("tag_size", ctypes.c_size_t),
                ("text_size", ctypes.c_size_t), ("text", ctypes.c_void_p)]


library = ctypes.CDLL(*glob.glob("/usr/lib/*/android/liblog.so.0"))
library.android_openEventTagMap.restype = ctypes.c_void_p
library.android_lookupEventFormat_len.restype = ctypes.c_void_p


def field_names(tag):
    """The fields of an event, as liblog reads them from our tag file."""
    tag_map = library.android_openEventTagMap(bytes(ROOT / "packaging" / "heaptap.logtags"))
    size = ctypes.c_size_t()
    fields = library.android_lookupEventFormat_len(
        ctypes.c_void_p(tag_map), ctypes.byref(size), tag)
    return re.findall(r"\((\w+)\|", ctypes.string_at(fields, size.value).decode())


def record(payload, seconds=1700000000, nanoseconds=500000000, log_id=2):
    return HEADER.pack(len(payload), HEADER.size, 1234, 1235, seconds, nanoseconds, log_id,
                       2000) + payload


def decode(stream):
    """The events in the bytes of `logcat -B`."""
    events = []
    while stream:
        size = sum(HEADER.unpack_from(stream)[:2])
        whole, stream = ctypes.create_string_buffer(stream[:size], 5121), stream[size:]
        entry, text = LogEntry(), ctypes.create_string_buffer(8192)
        assert library.android_log_processBinaryLogBuffer(
            whole, ctypes.byref(entry), None, text, len(text)) == 0
        events.append(Event(entry.seconds + entry.nanoseconds / 1e9, entry.pid,
                            ctypes.string_at(entry.tag, entry.tag_size).decode(),
                            ctypes.string_at(entry.text, entry.text_size).decode()))
    return events
