"""The recipe in docs/kernels.md. Guest.shut_down checks how tools/vm ends."""

from harness import HEAPTAP, ROOT, execute, heaptap


def test_a_trace_from_a_vm_is_held_to_a_budget(guest):
    tracer = guest.heaptap if guest.is_arm64 else HEAPTAP
    lives = guest.program("lives.c")
    assert "100 allocations" in guest.shell(
        f"{tracer} run --stacks none -o test.heap -- {lives} keep 100 2>&1")
    heaptap("check", "test.heap", "--max", "allocations=100")
    heaptap("check", "test.heap", "--max", "allocations=99", status=1)


def test_an_unknown_kernel_is_refused_with_the_choices():
    assert "6.1-arm64" in execute(ROOT / "tools/vm", "--kernel", "4.4", "true", status=125).stderr
