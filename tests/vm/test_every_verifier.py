"""The kernels that the other tests leave out. Each verifier has limits of its own."""

import pytest

from harness import execute

from .conftest import ALL_KERNELS, KERNELS, boot_command, static_heaptap


@pytest.mark.parametrize("kernel", [kernel for kernel in ALL_KERNELS if kernel not in KERNELS])
def test_the_probes_load(kernel):
    doctor = execute(*boot_command(kernel), "--cpus", 1, "--", static_heaptap(kernel), "doctor",
                     timeout=600)
    assert "\n  ok " in doctor.stdout
