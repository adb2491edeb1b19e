"""Older kernels cannot preempt a probe that waits for the ptrace thread."""

import pytest

from harness import report
from tracing import marked


@pytest.mark.parametrize("launcher", ["", "taskset -c 0"], ids=["any CPU", "one CPU"])
def test_static_children_count_from_their_first_call(guest, launcher):
    target = guest.program("undisturbed.c", "-static")
    guest.shell(f"{launcher} heaptap run -qo trace.heap -- "
                f"sh -c 'for i in 1 2 3; do {target} exit & {target} exit; done; wait'")
    document = report("trace.heap")
    assert document["complete"], document["losses"]
    assert [marked(each) for each in document["processes"]
            if each["name"] == "undisturbed"] == [100] * 6
