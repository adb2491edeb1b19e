"""explain without PAGEMAP_SCAN, on arm64 with large pages, and with swap."""

import json
import pathlib

import pytest

from heaps import MIB, checked

from .conftest import start_script


def explain_twice(guest, shapes):
    """Two readings of heap_shapes, and the mallinfo that it gave before them."""
    guest.shell(f"""
        rm -f /run/input /run/answer && mkfifo /run/input
        {guest.program("heap_shapes.c")} {shapes} </run/input >/run/answer & target=$!
        exec 3>/run/input
        printf m >&3
        until grep -qs mallinfo /run/answer; do kill -0 $target; sleep 0.1; done
        heaptap explain $target --format json >first
        heaptap explain $target --format json >second
        exec 3>&-
        wait $target
        cp /run/answer answer""")
    answer, *readings = (json.loads(pathlib.Path(name).read_text())
                         for name in ("answer", "first", "second"))
    return answer["mallinfo"], *(checked(reading["processes"][0]["memory"]) for reading in readings)


def test_explain(guest):
    mallinfo, memory, _ = explain_twice(guest, "4 mixed large fastbins mixed_arenas stacks")
    assert (memory["mallinfo"], memory["exact"]) == (mallinfo, True)
    assert memory["ledger"]["stacks"] >= 4 * MIB


def test_explain_swaps_nothing_in(guest):
    if not guest.shell("find /dev -name ram0"):
        pytest.skip("the guest has no RAM disk to swap to")
    guest.shell("/run/vm/busybox mkswap /dev/ram0 && /run/vm/busybox swapon /dev/ram0")
    try:
        _, first, second = explain_twice(guest, "8 mixed swapped")
        _, shared, _ = explain_twice(guest, "4 swapped_shared")
    finally:
        guest.shell("/run/vm/busybox swapoff /dev/ram0")
    assert first["swap_bytes"] > 2 * MIB
    assert shared["swap_bytes"] < MIB  # as VmSwap, whatever the size of the process
    assert (first["heap_obstacle"], first["mallinfo"]["uordblks"]) == ("swapped", None)
    assert (second["swap_bytes"], second["rss_bytes"]) == (first["swap_bytes"], first["rss_bytes"])


def test_the_footprint_in_a_cgroup_of_version_2(guest):
    footprint = guest.program("footprint.c")
    in_group = f"""sh -c 'echo $$ >$0/cgroup.procs; exec "$@"' $group {footprint} $shape 80"""
    guest.shell(f"""
        group=/sys/fs/cgroup/shop.service
        echo +memory >/sys/fs/cgroup/cgroup.subtree_control
        mkdir $group && echo 300M >$group/memory.max
        for shape in open unjoined; do
            {start_script(in_group)}
            heaptap explain shop --format json >$shape
            stop
        done
        rmdir $group""")
    held, threads = (json.loads(pathlib.Path(name).read_text())["processes"][0]["memory"]
                     for name in ("open", "unjoined"))
    cgroup = held["cgroup"]
    assert (cgroup["path"], cgroup["limit_bytes"]) == ("/shop.service", 300 * MIB)
    assert cgroup["shared_bytes"] == pytest.approx(10 * MIB, rel=0.2)
    assert cgroup["kernel_bytes"] < cgroup["shared_bytes"] < cgroup["used_bytes"]
    assert held["descriptor_bytes"] == 10 * MIB
    assert threads["unjoined_threads"] in (79, 80)
