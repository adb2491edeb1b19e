# The gate of --inject, which travels inside the binary as plain bytes. Like the preload library, it
# ignores the flags that the binary is built with. It leaves the frame pointer as it found it.

SOURCES := $(filter-out user/agent/gate/%,$(SOURCES))

GATE_SOURCES := user/agent/gate/gate.c $(addprefix user/agent/gate/$(ARCH)/,entry.S loader.S)
GATE_CFLAGS_x86_64 := -fcf-protection=none -mno-red-zone -ffixed-rbp
GATE_CFLAGS_arm64 := -mbranch-protection=none -mno-outline-atomics -mcmodel=tiny \
	$(addprefix -ffixed-x,9 10 11 12 13 14 15 18)
GATE_CFLAGS := -std=gnu11 -iquote user -iquote . $(WARNINGS) -O2 -ffreestanding -fPIE \
	-fvisibility=hidden -fno-stack-protector -fno-asynchronous-unwind-tables -fno-jump-tables \
	-mgeneral-regs-only $(GATE_CFLAGS_$(ARCH))

$(OBJ)/gate.bin: $(GATE_SOURCES) $(wildcard user/agent/gate/*.h bpf/*.h) user/agent/gate/gate.ld mk/gate.mk
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(GATE_CFLAGS) -nostdlib -static -Wl,--build-id=none \
		-T user/agent/gate/gate.ld -o $(OBJ)/gate.elf $(GATE_SOURCES)
	$(call say,COPY)$(CROSS_COMPILE)objcopy -O binary -j .text $(OBJ)/gate.elf $@

$(OBJ)/user/engine/bpf/inject/gate_image.o: $(OBJ)/gate.bin
