# The gate of --inject, which travels inside the binary as plain bytes. Like the preload library, it
# ignores the flags that the binary is built with. It exists for x86-64 only.

SOURCES := $(filter-out user/agent/gate/%,$(SOURCES))
ifneq ($(ARCH),x86_64)
SOURCES := $(filter-out user/engine/bpf/inject/x86_64/%,$(SOURCES))
endif

GATE_SOURCES := $(addprefix user/agent/gate/,entry.S gate.c loader.S)
GATE_CFLAGS := -std=gnu11 -iquote user -iquote . $(WARNINGS) -O2 -ffreestanding -fPIE \
	-fvisibility=hidden -fno-stack-protector -fno-asynchronous-unwind-tables -fno-jump-tables \
	-fcf-protection=none -mgeneral-regs-only -mno-red-zone -ffixed-rbp

$(OBJ)/gate.bin: $(GATE_SOURCES) $(wildcard user/agent/gate/*.h bpf/*.h) user/agent/gate/gate.ld mk/gate.mk
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(GATE_CFLAGS) -nostdlib -static -Wl,--build-id=none \
		-T user/agent/gate/gate.ld -o $@ $(GATE_SOURCES)

$(OBJ)/user/engine/bpf/inject/x86_64/gate_image.o: $(OBJ)/gate.bin
