# The probes are built twice: Linux before 5.12 (5.18 on arm64) refuses a program that holds a
# fetching atomic instruction, even one that never runs.

BPF_COMPILE = $(CLANG) -target bpf -std=gnu11 -O2 -g -mcpu=v3 -ffreestanding \
	-D__TARGET_ARCH_$(patsubst x86_64,x86,$(ARCH)) -iquote . -fdebug-prefix-map=$(CURDIR)=. \
	-idirafter /usr/include/$(shell gcc -dumpmachine) \
	$(filter-out -Wmissing-prototypes -Wundef,$(WARNINGS)) -MMD -MP
LLVM_STRIP ?= llvm-strip

$(OBJ)/bpf/heaptap-fetching.o: FETCHING_ATOMICS = 1
$(OBJ)/bpf/heaptap-plain.o: FETCHING_ATOMICS = 0
$(OBJ)/bpf/heaptap-fetching.o $(OBJ)/bpf/heaptap-plain.o: bpf/heaptap.bpf.c
	@mkdir -p $(@D)
	$(call say,BPF)$(BPF_COMPILE) -DFETCHING_ATOMICS=$(FETCHING_ATOMICS) -c -o $@ $< && \
		$(LLVM_STRIP) -g $@

$(OBJ)/user/engine/bpf/maps/programs.o: $(OBJ)/bpf/heaptap-fetching.o $(OBJ)/bpf/heaptap-plain.o

# The probe of `heaptap bench --events`.
$(OBJ)/bpf/stamp.o: bpf/stamp.bpf.c
	@mkdir -p $(@D)
	$(call say,BPF)$(BPF_COMPILE) -c -o $@ $<

$(OBJ)/bench/event_ring.o: $(OBJ)/bpf/stamp.o

# The reader of threads' registers, for a scan.
$(OBJ)/bpf/registers.o: bpf/registers.bpf.c
	@mkdir -p $(@D)
	$(call say,BPF)$(BPF_COMPILE) -c -o $@ $< && $(LLVM_STRIP) -g $@

$(OBJ)/user/memory/threads/saved_registers.o: $(OBJ)/bpf/registers.o
