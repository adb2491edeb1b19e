"""The recipe in docs/kernels.md: tools/vm, as a user's CI calls it."""

from harness import HEAPTAP, ROOT, execute, heaptap, program


def test_a_trace_from_a_vm_is_held_to_a_budget():
    script = '"$0" run --stacks none -o test.heap -- "$1" keep 100; echo "it\'s done"; exit 3'
    result = execute(ROOT / "tools/vm", "--kernel", "5.10-x86_64", "--cpus", 1, "--",
                     "sh", "-c", script, HEAPTAP, program("lives.c"), status=3, timeout=900)
    assert result.stdout == "it's done\n" and "100 allocations" in result.stderr
    heaptap("check", "test.heap", "--max", "allocations=100")
    heaptap("check", "test.heap", "--max", "allocations=99", status=1)


def test_an_unknown_kernel_is_refused_with_the_choices():
    assert "6.1-arm64" in execute(ROOT / "tools/vm", "--kernel", "4.4", "true", status=125).stderr
