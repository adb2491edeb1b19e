"""Older kernels cannot preempt a probe that waits for the ptrace thread."""

import pytest

from harness import report
from tracing import all_marked, marked


@pytest.mark.parametrize("launcher", ["", "taskset -c 0"], ids=["any CPU", "one CPU"])
def test_static_children_count_from_their_first_call(guest, launcher):
    target = guest.program("undisturbed.c", "-static")
    guest.shell(f"{launcher} heaptap run -qo trace.heap -- "
                f"sh -c 'for i in 1 2 3; do {target} exit & {target} exit; done; wait'")
    document = report("trace.heap")
    assert document["complete"], document["losses"]
    assert [marked(each) for each in document["processes"]
            if each["name"] == "undisturbed"] == [100] * 6


def test_an_allocator_that_a_thread_loads_counts_from_its_first_call(guest):
    library = guest.program("bump_allocator.c", "-shared", "-fPIC")
    document, _ = guest.trace(guest.program("late_allocator.c"), library)
    assert document["complete"], document["losses"]
    assert all_marked(document) == [100]
