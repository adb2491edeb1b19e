"""The parts of the preload library that depend on the processor, its clock and its pages."""

from tracing import marked, only_process


def test_addresses_that_pass_between_threads_stay_in_order(guest):
    document, _ = guest.trace("env", "GLIBC_TUNABLES=glibc.malloc.arena_max=1",
                              guest.program("survivor.c"), "trade", engine="preload")
    totals = document["processes"][-1]["totals"]
    assert document["losses"] == {} and totals["unmatched_frees"] == 0
    assert totals["allocations"] >= 200000


def test_operator_new_is_redirected_and_may_throw(guest):
    document, output = guest.trace("env", "LD_PRELOAD=libjemalloc.so.2",
                                   guest.program("operators.cc"), "throw", engine="preload")
    process = document["processes"][-1]
    assert (output, marked(process), process["totals"]["failed"]) == ("caught 50\n", 50, 50)


def test_a_seccomp_filter_does_not_kill_the_target(guest):
    document, _ = guest.trace(guest.program("sandboxed.c"), engine="preload")
    assert marked(only_process(document)) == 100
