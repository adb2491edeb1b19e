"""The formats that programs read, and the filters that every format obeys."""

import collections
import pathlib
import re

import pytest

from harness import execute, heaptap, program, report, trace
from profiles import GROWING, Frame, process, save, site
from scrapers import Pprof

METRICS = ["allocations", "allocated_bytes", "live_bytes", "bytes_at_peak", "temporary"]
PPROF_TYPES = ["allocations", "allocated_bytes", "live_blocks", "live_bytes"]


@pytest.fixture
def profile():
    inlined = [Frame("grow", "/src/vec.h", 7, inlined=True), Frame("parse", "/src/parse.c", 40)]
    return save(
        "app.heap",
        process(site("pool_refill pool_get remember main", 256, 1000, trend=GROWING,
                     growth_bytes_per_minute=2**20),
                site([*inlined, "main"], 48, 5000, live=10),
                site([Frame(None, module="/lib/libz.so.1"), "use_pool_get", "main"], 4096, 3),
                site([], 10, 7)),
        process(site("squeeze main", 999, 2, live=1), name="gzip", pid=101))


def printed(profile, format, *flags):
    return heaptap("report", profile, "--format", format, *flags).stdout


def folded(profile, *flags):
    stacks = collections.Counter()
    for line in printed(profile, "folded", *flags).splitlines():
        stack, value = line.rsplit(" ", 1)
        stacks[stack] += int(value)
    return stacks


def pprof(profile, *flags, view=("-raw",)):
    heaptap("report", profile, "--format", "pprof", "-o", "out.pb.gz", *flags)
    Pprof(pathlib.Path("out.pb.gz").read_bytes())
    result = execute("go", "tool", "pprof", *view, "out.pb.gz")
    assert result.stderr == ""
    return result.stdout


def pprof_totals(raw):
    samples = re.findall(r"^((?: +\d+)+): [\d ]+$", raw, re.MULTILINE)
    return [sum(map(int, column)) for column in zip(*map(str.split, samples))]


def site_total(document, key):
    return sum(each[key] for shown in document["processes"] for each in shown["sites"])


def functions(document):
    return [[frame["function"] for frame in each["frames"]]
            for shown in document["processes"] for each in shown["sites"]]


def test_json_has_the_documented_shape(profile):
    document = report(profile)
    assert [document[key] for key in ("version", "engine", "complete", "estimated", "losses")] == [
        1, "bpf", True, False, {}]
    app, gzip = document["processes"]
    assert (gzip["pid"], gzip["command"], gzip["allocator"]) == (101, "gzip", "glibc")
    assert gzip["histograms"] == {"allocation": [{"from": 960, "count": 2}],
                                  "free": [{"from": 960, "count": 1}]}
    assert app["memory"]["mallinfo"] == dict.fromkeys(["arena", "uordblks", "fordblks", "hblkhd"])
    assert [each["growing"] for each in app["sites"]] == [True, False, False, False]
    assert app["sites"][1]["frames"][0] == {
        "function": "grow", "file": "/src/vec.h", "line": 7, "module": "/bin/app",
        "address": app["sites"][1]["frames"][1]["address"], "inlined": True}
    unnamed = app["sites"][2]["frames"][0]
    assert (unnamed["function"], unnamed["line"], unnamed["build_id"]) == (None, None, "b1d1")
    assert (app["sites"][3]["frames"], app["sites"][3]["stack_complete"]) == ([], False)


def test_only_some_losses_make_a_profile_incomplete():
    full = report(save("a.heap", process(), losses=[3]))
    assert (full["complete"], full["losses"]) == (False, {"table_full": 3})
    busy = report(save("b.heap", process(), losses=[0] * 8 + [5]))
    assert (busy["complete"], busy["losses"]) == (True, {"stack_dropped": 5})


@pytest.mark.parametrize("sizes, expected", [
    ({0: 1}, "0:1 bucket size 1"),
    ({1: 2, 7: 1, 14: 1}, "1:2,7:1,14:1 bucket size 1"),
    ({15: 1}, "15:1 bucket size 1"),
    ({3: 1, 16: 1, 17: 1}, "2:1,16:2 bucket size 2"),
    ({8: 1, 24: 1, 100: 2, 1000: 1, 4096: 1}, "0:4,512:1,4096:1 bucket size 512"),
    ({64: 4315, 131072: 33, 1179648: 3}, "0:4315,131072:33,1179648:3 bucket size 131072"),
    ({1: 1, 2**32: 1}, "0:1,4294967296:1 bucket size 536870912"),
    ({240: 1, 255: 1}, "240:2 bucket size 16"),
])
def test_art_lines(sizes, expected):
    def lines(live):
        sites = [site("f", size, count, live) for size, count in sizes.items()]
        return printed(save("app.heap", process(*sites)), "art").splitlines()

    assert lines(live=None) == [f"Histogram of native allocation {expected}"]
    assert lines(live=0)[1] == f"Histogram of native free {expected}"


def test_folded_stacks_run_from_the_root(profile):
    assert folded(profile, "--metric", "allocations", "--process", "app") == {
        "main;remember;pool_get;pool_refill": 1000, "main;parse;grow": 5000,
        "main;use_pool_get;libz.so.1+0x1060": 3, "(no stack)": 7}
    assert folded(profile)["gzip;main;squeeze"] == 1998


def test_pprof_has_types_mappings_and_inlined_frames(profile):
    raw = pprof(profile)
    assert ("alloc_objects/count alloc_space/bytes[dflt] inuse_objects/count inuse_space/bytes"
            in raw)
    assert re.search(r"^1: .* /bin/app b1d0 ", raw, re.MULTILINE)
    assert re.search(r"grow /src/vec.h:7 .*\n +parse /src/parse.c:40", raw)
    top = pprof(profile, "--metric", "temporary", view=["-top"])
    assert re.search(r"^ +4990 .* grow \(inline\)$", top, re.MULTILINE)


def assert_formats_agree(profile, *flags):
    document = report(profile, *flags)
    assert pprof_totals(pprof(profile, *flags)) == [
        site_total(document, key) for key in PPROF_TYPES]
    for metric in METRICS:
        assert sum(folded(profile, "--metric", metric, *flags).values()) == site_total(
            document, metric)
    for shown in document["processes"]:
        for key in PPROF_TYPES:
            assert shown["totals"][key] == (sum(each[key] for each in shown["sites"])
                                            + shown.get("hidden", {}).get(key, 0))
    return document


@pytest.mark.parametrize("flags, innermost", [
    ([], ["pool_refill", "grow", None, "(none)", "squeeze"]),
    (["--process", "101"], ["squeeze"]),
    (["--process", "gz*", "--process", "100"], ["pool_refill", "grow", None, "(none)", "squeeze"]),
    (["--focus", "remem"], ["pool_refill"]),
    (["--focus", "parse.c", "--focus", "libz"], ["grow", None]),
    (["--focus", "^(squeeze|parse)$"], ["grow", "squeeze"]),
    (["--skip-frame", "pool_get"], ["remember", "grow", None, "(none)", "squeeze"]),
    (["--skip-frame", "pool_*", "--skip-frame", "grow"],
     ["remember", "parse", None, "(none)", "squeeze"]),
    (["--suppressions", "known.supp"], ["grow", "(none)", "squeeze"]),
    (["--site", "2"], ["grow"]),
], ids=str)
def test_every_format_obeys_the_filters(profile, flags, innermost):
    pathlib.Path("known.supp").write_text("leak:^remem*r$\nleak:libz.so\n")
    stacks = functions(assert_formats_agree(profile, *flags))
    assert [stack[0] if stack else "(none)" for stack in stacks] == innermost
    gone = {"pool_refill", "remember", "grow", "squeeze"}.difference(*stacks)
    for output in (printed(profile, "text", *flags), printed(profile, "folded", *flags),
                   pprof(profile, *flags)):
        assert not gone & set(re.findall(r"\w+", output))


def test_top_keeps_the_largest_sites_of_each_process(profile):
    assert functions(report(profile, "--top", "1", "--metric", "allocations")) == [
        ["grow", "parse", "main"], ["squeeze", "main"]]


def test_formats_agree_on_a_real_program(engine):
    document, _ = trace(program("wrappers.cc"), engine=engine)
    assert assert_formats_agree("trace.heap") == document


@pytest.mark.parametrize("flags, message", [
    (["--process", "nginx"], "it has app (100), gzip (101)"),
    (["--site", "6"], "the profile has 5"),
    (["--site", "1", "--process", "gzip"], "hide site 1"),
    (["--format", "xml"], "not one of"),
])
def test_a_choice_of_nothing_is_an_error(profile, flags, message):
    assert message in heaptap("report", profile, *flags, status=2).stderr


@pytest.mark.parametrize("contents", [
    b"leak:remember",
    b"\xef\xbb\xbfleak:remember\r\n\r\n",
    b"# Known.\r\t leak:remember \r",
    b"Leak: remember  # until the cache has a limit\n",
    b"leak:\xc2\xa0remember\nleak:{lambda()#1}\n",
], ids=repr)
def test_suppressions_as_people_save_them(profile, contents):
    pathlib.Path("known.supp").write_bytes(contents)
    suppressed = report(profile, "--suppressions", "known.supp")["processes"][0]["suppressed"]
    assert (suppressed["sites"], suppressed["live_bytes"]) == (1, 256_000)


@pytest.mark.parametrize("contents, message", [
    (b"leak:a\nremember\n", "line 2: 'remember' is not a suppression"),
    (b"leak:\n", "line 1"),
    (b"race:remember\n", "write leak:NAME"),
    (b"{\n  name\n  Memcheck:Leak\n}\n", "Valgrind"),
    ("leak:remember\n".encode("utf-16"), "UTF-16"),
], ids=repr)
def test_bad_suppressions_are_errors(profile, contents, message):
    pathlib.Path("known.supp").write_bytes(contents)
    assert message in heaptap("report", profile, "--suppressions", "known.supp", status=1).stderr


def test_hostile_names_stay_text():
    name = b'<b>"a;b\\\x1b[2J\n\xff\xc2\x9b%n'
    frame = Frame(name, name, 1, b"/" + name)
    totals = dict.fromkeys(["allocations", "allocated_bytes", "frees", "freed_bytes"], 1)
    hostile = process(site([frame, frame._replace(function=None)], trend=GROWING), name=name,
                      threads=[{"tid": tid, "name": name, **totals} for tid in (1, 2)],
                      regions=[{"name": name, "passes": 1}])
    path = save("app.heap", hostile, process(name=name, pid=2),
                process(name=name, pid=3, untraced_reason=name), notices=[name])

    assert functions(report(path))[0][0] == name.decode(errors="replace")
    assert not re.search("[\x1b\x9b]", printed(path, "json"))
    assert [stack.count(";") for stack in folded(path)] == [2]
    for output in (printed(path, "text"), printed(path, "text", "--site", "1"),
                   printed(path, "folded"), pprof(path)):
        assert "\\x1b[2J\\x0a\ufffd\\x9b%n" in output
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", output)


@pytest.mark.parametrize("rule, hidden", [
    ("get", ["get", "get_get", "forget", "getter"]), ("^get", ["get", "get_get", "getter"]),
    ("get$", ["get", "get_get", "forget"]), ("^get$", ["get"]), ("^get*get$", ["get_get"]),
    ("g*t*t", ["get_get", "getter"]), ("^*get*$", ["get", "get_get", "forget", "getter"]),
    ("g?t", []), ("^$", []), ("a*" * 30 + "b", []),
])
def test_what_a_suppression_matches(rule, hidden):
    names = ["get", "get_get", "forget", "getter", "a" * 200]
    pathlib.Path("known.supp").write_text(f"leak:{rule}")
    path = save("app.heap", process(*map(site, names)))
    assert functions(report(path, "--suppressions", "known.supp")) == [
        [name] for name in names if name not in hidden]
