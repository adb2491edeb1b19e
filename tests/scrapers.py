"""What Parca and Grafana Alloy make of a pprof file. Debian has neither, so their rules are here.

Parca's are those of its pkg/normalizer; Alloy's those of pyroscope.scrape and its fastdelta.
"""

import collections
import gzip

Sample = collections.namedtuple("Sample", "key functions values")
ALLOY_TIMEOUT_SECONDS = 10
SUBTRACTED_BY_ALLOY = {("alloc_objects", "count"), ("alloc_space", "bytes")}


def numbers(data):
    value = shift = 0
    for byte in data:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            yield value
            value = shift = 0


def fields(message):
    """A protobuf message's values, by field number."""
    found = collections.defaultdict(list)
    data = iter(message)
    for tag in numbers(data):
        value = next(numbers(data))
        found[tag >> 3].append(bytes(next(data) for _ in range(value)) if tag & 7 else value)
    return found


def one(message, number):
    return message[number][-1] if message[number] else 0


def packed(message, number):
    return list(numbers(b"".join(message[number])))


class Pprof:
    """Fails on a file that either scraper would reject or misread."""

    def __init__(self, compressed):
        profile = fields(gzip.decompress(compressed))
        types, samples, mappings, locations, functions = (
            [fields(item) for item in profile[number]] for number in range(1, 6))
        strings = [text.decode() for text in profile[6]]
        assert strings[0] == ""
        for table in mappings, locations, functions:
            assert [one(item, 1) for item in table] == list(range(1, len(table) + 1))
        assert all(one(location, 2) <= len(mappings) for location in locations)
        assert all(isinstance(comment, int) for comment in profile[13]), "comments are packed"

        self.comments = [strings[index] for index in profile[13]]
        self.types = [(strings[one(kind, 1)], strings[one(kind, 2)]) for kind in types]
        self.time_ns, self.duration_ns = one(profile, 9), one(profile, 10)
        self.samples = []
        for sample in samples:
            ids, values = packed(sample, 1), packed(sample, 2)
            assert 0 not in ids and len(values) == len(types)
            stack = [locations[number - 1] for number in ids]
            labels = [(strings[one(label, 1)], strings[one(label, 2)])
                      for label in map(fields, sample[3])]
            assert all(key for key, _ in labels)
            self.samples.append(Sample(
                key=(tuple(one(location, 3) for location in stack), frozenset(labels)),
                functions=[strings[one(functions[one(fields(line), 1) - 1], 2)]
                           for location in stack for line in location[4]],
                values=dict(zip(self.types, values))))

    def by_key(self, kind):
        sums = collections.Counter()
        for sample in self.samples:
            sums[sample.key] += sample.values[kind]
        return sums


def alloy_forwards(previous, current):
    """The seconds that Alloy says `current` covers, and its values by innermost function."""
    assert len(current.types) <= 4
    names = {sample.key: sample.functions[0] for sample in current.samples}
    forwarded = collections.defaultdict(collections.Counter)
    for kind in current.types:
        before = previous.by_key(kind) if kind in SUBTRACTED_BY_ALLOY else collections.Counter()
        for key, value in current.by_key(kind).items():
            forwarded[names[key]][kind[0]] += value - before[key]
    return (current.time_ns - previous.time_ns) / 1e9, forwarded
