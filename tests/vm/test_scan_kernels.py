"""`scan` and the search for lost blocks on older kernels and on arm64, alone and under a trace."""

import re
import secrets

import pytest

from harness import execute, report
from sites import total, under
from tracing import only_process

from .conftest import start_script

ORDERS, ORPHANS = 2000, 70


def start_order_book(guest, preload=""):
    return start_script(f"{preload} {guest.program('order_book.cc')} {ORDERS} {ORPHANS}")


def verdict_without_a_stop(guest):
    """Before Linux 5.15 the registers of a blocked thread stay unread."""
    return "unsure_blocks" if guest.kernel.startswith("5.10") else "lost_blocks"


def assert_order_book(profile, verdict):
    scan = report(profile)["processes"][0]["scan"]
    kinds = {kind["name"]: kind for kind in scan["kinds"]}
    assert (kinds["shop::Order"]["blocks"], kinds["shop::Order"]["lost_blocks"]) == (ORDERS, 0)
    assert scan["holders"][0]["name"] == "g_orders"
    # Each orphan has a text of its own. A stale pointer may keep the last few.
    assert 2 * (ORPHANS - 3) <= scan[verdict] <= 2 * ORPHANS
    assert scan["lost_blocks"] + scan["unsure_blocks"] == scan[verdict]


@pytest.mark.parametrize("preload", ["", "LD_PRELOAD=libjemalloc.so.2"], ids=["glibc", "jemalloc"])
def test_a_scan_names_classes_holders_and_lost_blocks(guest, preload):
    guest.shell(start_order_book(guest, preload) + """
        heaptap scan $target -o running.heap
        heaptap scan $target --stop -o stopped.heap
        stop""")
    assert_order_book("running.heap", verdict_without_a_stop(guest))
    assert_order_book("stopped.heap", "lost_blocks")


@pytest.mark.parametrize("engine", ["bpf", "preload"])
def test_the_search_at_exit_tells_lost_blocks_from_those_of_threads(guest, engine):
    process = only_process(guest.trace(guest.program("losing.c"), "threads", engine=engine)[0])
    assert total(under(process, "hold_in_register"), "live_blocks") == 15
    verdict = "lost_blocks" if engine == "bpf" else verdict_without_a_stop(guest)
    assert total(under(process, "lose_list"), verdict) == 100
    assert process["totals"]["lost_blocks"] == total(under(process, "lose_list"), "lost_blocks")


def test_a_scan_during_a_trace(guest):
    guest.attach(guest.program("order_book.cc"), ORDERS, ORPHANS,
                 meanwhile="heaptap scan $target -o scan.heap 3>&-")
    assert_order_book("scan.heap", verdict_without_a_stop(guest))


def pprof_blocks_in_use(path):
    top = execute("go", "tool", "pprof", "-top", "-symbolize=none", "-inuse_objects", path).stdout
    return int(re.search(r"of (\d+) total", top)[1])


def test_serve_samples_through_a_restart_and_a_scan(guest):
    """The guest has no module tcp_diag, so requests need a token."""
    churner = guest.program("flat_out.c")
    guest.shell(start_script(churner) + f"token={secrets.token_hex()}" + """
        scrape() {
            for try in $(seq 100); do
                /run/vm/busybox wget -qO $1 --header "Authorization: Bearer $token" \\
                    http://127.0.0.1:9779/debug/pprof/heap 3>&- && return
                sleep 0.3
            done
            cat log; false
        }
        keep() {
            scrape empty.pb.gz
            echo keep $1 >&3
            lines 2
            heaptap scan $target -o $2.heap 3>&-
            scrape $2.pb.gz
        }
        (umask 077; echo $token >/run/token)
        heaptap serve --inject --sample 4K flat_out --token-file /run/token 2>log 3>&- & server=$!
        keep 200000 first
        stop
        start
        keep 100000 second
        kill $server
        wait $server
        stop""")
    for name, blocks in ("first", 200_000), ("second", 100_000):
        assert pprof_blocks_in_use(f"{name}.pb.gz") == pytest.approx(blocks, rel=0.2)
        scan = report(f"{name}.heap")["processes"][0]["scan"]
        assert blocks - 10 <= scan["lost_blocks"] + scan["unsure_blocks"] < blocks
