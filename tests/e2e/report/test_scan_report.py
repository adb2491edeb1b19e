"""What heaptap scan calls the blocks and their holders, and what reports make of a saved scan."""

import gzip
import json
import os
import pathlib
import re
import shutil
import zlib

import pytest

import browser
import profiles
from harness import PROGRAMS, ROOT, execute, heaptap, needs_root, program, wait_until

pytestmark = needs_root

ORDERS, ORPHANS, REFUNDS, BOXES = 5000, 70, 300, 1000
SECRET = "hunter2hunter2"
ORPHAN = "(anonymous namespace)::Orphan"
CLASSES = {"shop::Order": ORDERS, "shop::Refund": REFUNDS, "shop::Box<int>": BOXES, ORPHAN: ORPHANS}


def start(spawn, *flags, orders=ORDERS, orphans=ORPHANS, path=None):
    target = spawn(path or program("order_book.cc", *flags), orders, orphans,
                   env={**os.environ, "SECRET": SECRET})
    await_input(target)
    return target


def await_input(target):
    assert target.stdout.readline() == "ready\n"
    threads = pathlib.Path(f"/proc/{target.pid}/task")
    wait_until(lambda: all(") S " in stat.read_text() for stat in threads.glob("*/stat")))


def scan(target, *flags, profile="scan.heap"):
    """Returns the process of the JSON report."""
    output = heaptap("scan", target.pid, "--format", "json", "-o", profile, *flags).stdout
    return json.loads(output)["processes"][0]


def blocks_by_name(groups):
    return {group["name"]: group["blocks"] for group in groups}


def classes_of(process):
    return {name: blocks for name, blocks in blocks_by_name(process["scan"]["kinds"]).items()
            if not re.match(r"text|data|zeros|array with pointers|\d+-byte struct", name)}


def paths_of(process):
    return {tuple(frame["function"] for frame in reversed(site["frames"])): site["live_blocks"]
            for site in process["sites"]}


@pytest.mark.parametrize("flags", ["", "-s", "-fno-rtti", "-s -no-pie", "-s -static-libstdc++"])
def test_classes_are_counted_exactly_and_forgeries_are_none(spawn, flags):
    process = scan(start(spawn, *flags.split()))
    assert classes_of(process) == CLASSES
    for groups in process["scan"]["kinds"], process["scan"]["holders"]:
        for figure in "blocks", "bytes", "lost_blocks", "lost_bytes":
            assert sum(group[figure] for group in groups) == process["scan"][figure]
    assert sum(site["live_bytes"] for site in process["sites"]) == process["scan"]["bytes"]


def test_holders_and_members_are_named_from_dwarf(spawn):
    process = scan(start(spawn))
    holders = blocks_by_name(process["scan"]["holders"])
    assert (holders["g_orders"], holders["g_boxes"]) == (4 * ORDERS, BOXES)
    assert holders["g_banner"] == 1
    assert holders["serve() on the stack of thread order_book"] >= 1
    assert holders["keep_in_register(void*) on the stack of thread keeper"] == 1
    paths = paths_of(process)
    assert paths["g_shop", "text via .motto"] == paths["g_shop", "zeros via .stock"] == 1
    assert paths["g_boxes", "shop::Box<int>"] == BOXES
    for member in ".note", ".address.street":
        assert sum(blocks for path, blocks in paths.items()
                   if path[0] == "g_orders" and path[-1] == f"text via {member}") == ORDERS
    lines = (PROGRAMS / "order_book.cc").read_text().splitlines()
    root = process["sites"][0]["frames"][-1]
    assert root["file"].endswith("order_book.cc") and "> g_orders;" in lines[root["line"] - 1]


def test_an_object_of_make_shared_counts_under_its_own_class(spawn):
    target = spawn(program("shared_objects.cc"))
    await_input(target)
    kinds = blocks_by_name(scan(target)["scan"]["kinds"])
    assert kinds["Pair<int, long>"] == kinds["text via Pair<int, long>.name"] == 100
    assert kinds["Session"] == kinds["text via Session.user"] == 300


def test_a_text_stays_one_when_its_end_looks_like_a_pointer(spawn):
    target = spawn(program("text_over_pointer.c"))
    await_input(target)
    kinds = blocks_by_name(scan(target)["scan"]["kinds"])
    assert not any("struct" in name for name in kinds), kinds


def test_a_stripped_holder_is_named_by_offset_or_from_symbols(spawn):
    os.mkdir("symbols")
    shutil.copy(program("order_book.cc"), "symbols/any-name")
    execute("strip", "-o", "bare", "symbols/any-name")
    start_hex, size_hex = re.search(r"(\w+) (\w+) B g_orders",
                                    execute("nm", "-S", "symbols/any-name").stdout).groups()
    target = start(spawn, path="./bare")
    holders = scan(target)["scan"]["holders"]
    offset = int(holders[0]["name"].removeprefix("bare+"), 16)
    assert 0 <= offset - int(start_hex, 16) < int(size_hex, 16)
    assert len(holders) < BOXES / 2
    assert "`scan --symbols DIR`" not in heaptap("scan", target.pid, "--symbols", "symbols").stdout
    named = scan(target, "--symbols", "symbols")["scan"]
    assert named["holders"][0]["name"] == "g_orders"
    assert named["kinds"][0]["name"] == "text via shop::Order.note"


def test_a_core_gives_the_same_names_and_is_never_replaced(spawn):
    target = start(spawn)
    execute("gcore", "-o", "core", target.pid)
    core = f"core.{target.pid}"
    (process,) = json.loads(heaptap("scan", core, "--format", "json").stdout)["processes"]
    assert (process["pid"], process["name"]) == (target.pid, "order_book")
    assert classes_of(process) == CLASSES
    assert process["scan"]["holders"][0]["name"] == "g_orders"
    assert "would replace" in heaptap("scan", core, "-o", core, status=2).stderr


def test_a_heap_that_is_mostly_lost_says_so_first(spawn):
    target = start(spawn, orders=10, orphans=20_000)
    _, _, lost, holder = heaptap("scan", target.pid).stdout.splitlines()[:4]
    assert lost.startswith("  Lost: ") and "is held by" in holder


def test_the_first_lines_give_the_answer_and_a_saved_scan_repeats_it(spawn):
    target = start(spawn)
    text = heaptap("scan", target.pid, "-o", "scan.heap").stdout
    headline, _, holder, lost = text.splitlines()[:4]
    assert re.fullmatch(rf"order_book \(pid {target.pid}, glibc\): .* MiB in .* blocks", headline)
    assert re.search(r"held by g_orders \(order_book.cc:\d+\), through 5,000 × shop::Order", holder)
    assert re.search(rf"Lost: .* under (69|70) × {re.escape(ORPHAN)}", lost)
    assert text.startswith(heaptap("report", "scan.heap").stdout)
    only_lost = heaptap("report", "scan.heap", "--metric", "lost_bytes").stdout
    assert "\nLOST" in only_lost and "HELD BY" not in only_lost
    assert "g_orders" in heaptap("report", "scan.heap", "--site", "1").stdout
    refusal = heaptap("report", "scan.heap", "--metric", "allocations", status=2).stderr
    assert "does not measure" in refusal


def test_no_output_has_the_targets_data(spawn):
    scan(start(spawn))
    outputs = [zlib.decompress(pathlib.Path("scan.heap").read_bytes()[20:])]
    for form in "text", "json", "html", "folded", "pprof":
        data = heaptap("report", "scan.heap", "--format", form, text=False).stdout
        outputs.append(gzip.decompress(data) if form == "pprof" else data)
    for data in outputs:
        assert b"g_orders" in data and SECRET[:6].encode() not in data


def test_check_is_a_leak_gate(spawn):
    lost = scan(start(spawn))["totals"]["lost_blocks"]
    over = heaptap("check", "scan.heap", "--max", "lost_bytes=0", status=1).stdout
    assert "OVER" in over and ORPHAN in over
    heaptap("check", "scan.heap", "--max", f"lost_blocks={lost}")
    heaptap("check", "scan.heap", "--max", f"lost_blocks={lost - 1}", status=1)
    heaptap("check", "scan.heap", "--max", "allocations=1", status=2)
    pathlib.Path("known.supp").write_text("leak:Orphan\n")
    heaptap("check", "scan.heap", "--suppressions", "known.supp",
            "--max", "lost_bytes=0", "lost_blocks=0")
    scan(start(spawn, orphans=0))
    heaptap("check", "scan.heap", "--max", "lost_bytes=0")


def test_check_cannot_tell_from_unsure_or_unmeasured_blocks():
    unsure = profiles.process(
        profiles.site("f", 50, 2, lost_blocks=1, lost_bytes=10, unsure_blocks=1, unsure_bytes=90),
        totals={"lost_bytes": 10, "lost_blocks": 1}, scan={"unsure_blocks": 1, "unsure_bytes": 90})
    profiles.save("unsure.heap", unsure)
    for limit, status in (9, 1), (10, 2), (99, 2), (100, 0):
        heaptap("check", "unsure.heap", "--max", f"lost_bytes={limit}", status=status)
    old = ROOT / "tests" / "data" / "version-1.heap"
    assert "not measured" in heaptap("check", old, "--max", "lost_bytes=1M", status=2).stderr


@pytest.mark.parametrize("flags", ["", "-s"])
def test_diff_of_two_runs_tells_what_grew_and_who_holds_it(spawn, flags):
    before = scan(start(spawn, *flags.split(), orphans=0), profile="old.heap")
    scan(start(spawn, *flags.split(), orders=ORDERS + 1000, orphans=0), profile="new.heap")
    change = json.loads(heaptap("diff", "old.heap", "new.heap", "--format", "json").stdout)
    holder = before["scan"]["holders"][0]["name"]
    assert change["holders"][0]["name"] == holder
    # Without symbols, each of the map's three pointers is a holder.
    assert change["holders"][0]["change"]["blocks"] > (3000 if flags else 3999)
    assert sum(each["change"]["blocks"] for each in change["holders"]) == 4000
    kinds = {kind["name"]: kind["change"]["blocks"] for kind in change["kinds"]}
    assert kinds["shop::Order"] == 1000
    assert change["sites"][0]["frames"][-1]["function"] == holder
    assert change["sites"][0]["status"] == "changed"
    answer = heaptap("diff", "old.heap", "new.heap").stdout.splitlines()[1]
    assert answer.startswith(f"{holder} grew most")
    trace = ROOT / "tests" / "data" / "version-1.heap"
    assert "two scans" in heaptap("diff", trace, "new.heap", status=1).stderr


def test_the_page_speaks_of_holders(spawn):
    scan(start(spawn))
    heaptap("report", "scan.heap", "--format", "html", "-o", "scan.html")
    with browser.start() as driver:
        browser.load(driver, "scan.html")
        text = driver.execute_script("return document.body.innerText")
        assert driver.get_log("browser") == []
    for part in "Who holds the memory", "held by g_orders", "Kinds", ORPHAN:
        assert part in text
    assert "lloca" not in text


def test_bad_input_gets_one_clear_error(spawn):
    target = start(spawn)
    pathlib.Path("notes").write_text("no core")
    assert "no core file" in heaptap("scan", "notes", status=1).stderr
    refusal = heaptap("scan", target.pid, "--max-memory", "1K", "-o", "x", status=1).stderr
    assert "--max-memory" in refusal and not os.path.exists("x")
    assert "one place" in heaptap("scan", target.pid, "-o", "-", status=2).stderr


def test_a_master_points_to_its_workers(spawn):
    shell = spawn("sh", "-c", "cat; true")
    children = pathlib.Path(f"/proc/{shell.pid}/task/{shell.pid}/children")
    child = wait_until(children.read_text).strip()
    assert f"heaptap scan {child}\n" in heaptap("scan", shell.pid).stdout
