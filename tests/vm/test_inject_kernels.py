"""`--inject` on older kernels and on arm64."""

import pytest

from harness import report
from sites import total, under
from tracing import only_process

from .conftest import start_script

CHECK_LIBC = """
    set -- $(grep 'r-xp.*libc[.-]' /proc/$target/maps)
    start=$((0x${1%-*} / 4096))
    count=$((0x${1#*-} / 4096 - start))
    dd if=/proc/$target/mem of=/run/found bs=4096 skip=$start count=$count
    dd if=$6 bs=4096 skip=$((0x$3 / 4096)) count=$count | cmp /run/found -
"""


def test_samples_have_their_weights_and_whole_stacks(guest):
    guest.shell(start_script(guest.program("flat_out.c")) + """
        attach --inject --sample 16K
        echo churn 100000 >&3
        stop
        wait""")
    process = only_process(report("trace.heap"))
    churn = under(process, "churn")
    assert total(churn, "allocations") == pytest.approx(300_000, rel=0.15)
    assert all(site["stack_complete"] for site in churn)


def test_blocked_calls_and_exceptions_are_undisturbed(guest):
    """The filter kills for restart_syscall(), by which a stopped sleep would go on."""
    command = (f"{guest.program('filtered.c')} {128 if guest.is_arm64 else 219} "
               f"{guest.program('busy_threads.cc')} coroutines exceptions sleeps")
    guest.shell(start_script(command) + """
        heaptap attach $target --inject --max-overhead none -d 500ms -q -o trace.heap 2>log 3>&- ||
            { cat log; false; }
        """ + CHECK_LIBC + """
        echo >&3
        lines 2
        stop""")
    assert report("trace.heap")["processes"][0]["totals"]["allocations"] > 0
