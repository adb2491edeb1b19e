"""Debian's arm64 kernels all have 48-bit addresses or more, but Android's have 39."""

from harness import ROOT, execute, program


def test_signed_return_addresses_are_stripped_at_every_address_size():
    image = program("signed_pointers.c", f"-I{ROOT}/user", "-march=armv8.3-a", "-static",
                    "-nostdlib", "-mgeneral-regs-only", "-mstrict-align",
                    "-Wl,-Ttext-segment=0x40200000", compiler="aarch64-linux-gnu-gcc")
    execute("qemu-system-aarch64", "-M", "virt", "-cpu", "max", "-nodefaults", "-display", "none",
            "-semihosting", "-kernel", image, timeout=30)
