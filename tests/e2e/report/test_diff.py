"""heaptap diff: on real builds of one program, and on made-up profiles."""

import json
import re
import shutil

import pytest

from harness import heaptap, needs_root, program, trace
from profiles import EXEC, SECOND, UNMEASURED, Frame, process, save, site


def traced(name, *flags, compiler=None):
    shutil.copy(program("versions.cc", *flags, compiler=compiler), name)
    trace(f"./{name}", profile=f"{name}.heap")
    return f"{name}.heap"


def diff(*arguments):
    return json.loads(heaptap("diff", *arguments, "--format", "json").stdout)


def changes(document, figure="allocated_bytes"):
    """{culprit: (status, change)} for the sites whose figure changed."""
    def culprit(each):
        name = each["frames"][each["culprit"]]["function"]
        return re.sub(r"\(anonymous namespace\)::|\(.*", "", name)

    return {culprit(each): (each["status"], each["change"][figure])
            for each in document["sites"] if each["change"][figure]}


def named(stack, *arguments, **fields):
    """A site whose frames have no build id, as if each profile were of another build."""
    return site([Frame(name, module=None) for name in stack.split()], *arguments, **fields)


@needs_root
@pytest.mark.parametrize("old_flags, new_flags", [
    ((), ()),
    ((), ("-DMOVED",)),
    (("-O0",), ("-O3", "-DMOVED")),
    (("-O0", "-g0"), ("-O3", "-g0")),
    (("-O2", "-g0", "-fno-inline"), ("-O0",)),
    (("-O0",), ("-O2", "-flto")),
], ids=["renamed", "moved", "inlined", "inlined without DWARF", "clones", "LTO"])
def test_a_rebuild_is_no_difference(old_flags, new_flags):
    old, new = traced("old", *old_flags), traced("renamed", *new_flags)
    for document in diff(old, new), diff(new, old):
        assert document["totals"]["new"]["allocations"] > 200
        assert changes(document) == changes(document, "allocations") == {}
        assert document["regions"] == []


@needs_root
def test_real_changes_are_found_through_a_rebuild():
    old, new = traced("old", "-O0"), traced("new", "-O2", "-fno-optimize-sibling-calls", "-DWORSE")
    document = diff(old, new)
    assert changes(document) == {"keep_history": ("new", 5000), "grab": ("changed", 100 * 48),
                                 "warm_up": ("gone", -700)}
    assert document["totals"]["change"]["allocated_bytes"] == 5000 + 100 * 48 - 700
    [region] = document["regions"]
    assert (region["name"], region["old"]["allocations"], region["new"]["allocations"]) == \
        ("parse", 210, 310)

    text = heaptap("diff", old, new).stdout
    assert re.search(r"\+4\.9 KiB +new +keep_history versions\.cc:\d+", text)
    assert re.search(r"\+100 +200 -> 300 +grab .* < read_token", text)
    assert re.search(r"REGION parse\n.*\n +allocations +210 +310 +\+100 +\+47\.6%", text)


def test_a_new_function_is_not_mistaken_for_inlining():
    old = save("old.heap", process(named("main", 100, 1000, live=0)))
    new = save("new.heap", process(named("main", 100, 900, live=0), named("leak main", 100, 100)))
    assert changes(diff(old, new)) == {"main": ("changed", -10000), "leak": ("new", 10000)}


def test_a_function_inlined_at_only_one_of_its_calls():
    kept = named("other helper main", 7)
    old = save("old.heap", process(named("fill helper main", 100), kept, named("a main", 5, 10),
                                   named("main", 9)))
    new = save("new.heap", process(named("fill main", 100), kept, named("main", 5, 10),
                                   named("main", 9), named("leak main", 5, 12)))
    assert changes(diff(old, new)) == {"leak": ("new", 60)}


def test_within_one_build_a_missing_frame_is_a_difference():
    giving_addresses = site("main retry handle", 1)
    old = save("old.heap", process(giving_addresses, site("handle main")))
    new = save("new.heap", process(giving_addresses, site("handle retry main")))
    assert sorted(each["status"] for each in diff(old, new)["sites"]) == ["gone", "new"]


def test_of_a_functions_calls_the_one_that_changed_is_shown():
    def call(line, size):
        return site([Frame("main", "app.c", line, module=None)], size)

    old = save("old.heap", process(call(10, 9000)))
    new = save("new.heap", process(call(12, 9000), call(50, 7)))
    for pair in (old, new), (new, old):
        [changed] = diff(*pair)["sites"]
        assert changed["frames"][0]["line"] == 50
    twins = save("twins.heap", process(call(10, 9000), call(50, 7), call(60, 7)))
    assert diff(new, twins)["sites"][0]["frames"][0]["line"] == 60


@needs_root
def test_a_stripped_rebuild_is_warned_of():
    old, new = traced("old", "-s"), traced("new", "-s", "-O1")
    assert "has no symbols" in heaptap("diff", old, new).stdout
    assert "has no symbols" not in heaptap("diff", old, old).stdout


def test_processes_add_up_and_filters_apply():
    old = save("old.heap", process(named("a main")), process(named("a main"), name="tool", pid=2))
    new = save("new.heap", process(named("a main"), named("b main", 50)),
               process(named("a main", 130), name="tool", pid=2))
    assert changes(diff(old, new)) == {"a": ("changed", 30), "b": ("new", 50)}
    assert diff(old, new)["totals"]["new"]["peak_bytes"] == 150
    assert changes(diff(old, new, "--process", "tool")) == {"a": ("changed", 30)}
    assert changes(diff(old, new, "--focus", "b")) == changes(diff(old, new, "--top", "1"))
    assert "at 1 other site" in heaptap("diff", old, new, "--top", "1").stdout
    assert "No site changed." in heaptap("diff", old, old).stdout


def test_a_fork_that_execs_at_once_leaves_the_peak_rss_known():
    read = process(memory={"peak_rss_bytes": 4096})
    path = save("app.heap", read, process(pid=2, ending=EXEC))
    unread = save("unread.heap", read, process(pid=2))
    totals = diff(path, unread)["totals"]
    assert (totals["old"]["peak_rss_bytes"], totals["new"]["peak_rss_bytes"]) == (4096, None)


def test_what_cannot_be_compared_is_said():
    unknown_peak = {**named("main", 200), "bytes_at_peak": UNMEASURED}
    old = save("old.heap", process(named("main")), attached=True, start_unix_seconds=1)
    new = save("new.heap", process(unknown_peak, totals={"peak_bytes": 200}), losses=[1],
               attached=True, duration_seconds=600 * SECOND)
    document = diff(old, new)
    assert document["complete"] is False
    assert document["sites"][0]["change"]["bytes_at_peak"] is None
    text = heaptap("diff", old, new).stdout
    assert "new.heap is incomplete" in text and "counts grow with time" in text
    assert diff(old, save("bare.heap", process(site("")), has_stacks=False))["sites"] == []


def test_hostile_names_stay_text():
    name = b'<b>"a;b\x1b[2J\n\xff'
    old = save("old.heap", process())
    new = save("new.heap", process(site([Frame(name)]), regions=[{"name": name, "passes": 1}]))
    assert diff(old, new)["regions"][0]["name"] == name.decode(errors="replace")
    text = heaptap("diff", old, new).stdout
    assert "\x1b" not in text and 'REGION <b>"a;b\\x1b[2J\\x0a\ufffd\n' in text


def test_mistakes_are_named_and_lose_nothing():
    old = save("old.heap", process())
    assert "absent.heap" in heaptap("diff", old, "absent.heap", status=1).stderr
    assert "OLD NEW" in heaptap("diff", old, status=2).stderr
    assert "would replace" in heaptap("diff", old, old, "-o", old, status=2).stderr
