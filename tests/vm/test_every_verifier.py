"""The kernels that the other tests leave out. Each verifier has limits of its own."""

import pytest

from harness import BUILD, ROOT, execute, fetch

from .conftest import ALL_KERNELS, ARM64_PACKAGES, KERNELS


@pytest.mark.parametrize("kernel", [kernel for kernel in ALL_KERNELS if kernel not in KERNELS])
def test_the_probes_load(kernel):
    choice = ["--kernel", kernel, *ARM64_PACKAGES]
    fetch("vm", "--fetch-only", *choice)
    heaptap = BUILD / f"heaptap-static-{kernel.split('-')[1]}"
    doctor = execute(ROOT / "tools/vm", *choice, "--cpus", 1, "--share", ROOT, "--",
                     heaptap, "doctor", timeout=600)
    assert "\n  ok " in doctor.stdout
