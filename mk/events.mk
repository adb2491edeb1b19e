# The probe of `heaptap bench --events`.

$(OBJ)/bpf/stamp.o: bpf/stamp.bpf.c
	@mkdir -p $(@D)
	$(call say,BPF)$(BPF_COMPILE) -c -o $@ $<

$(OBJ)/bench/event_ring.o: $(OBJ)/bpf/stamp.o
