# make bench [PEERS=DIR] [TURNS=N] [PARTS="loop real start memory"]
# What tracing costs, as root. DIR holds bcc's memleak and bpftrace, to be timed beside heaptap.

.PHONY: bench
bench: all $(BUILD)/floor
	PEERS='$(PEERS)' TURNS='$(TURNS)' $(PYTHON) -B bench/overhead.py $(PARTS)

.SECONDEXPANSION:
$(BUILD)/floor: $(OBJ)/bench/programs/floor.o $$(filter-out $$(OBJ)/user/cli/%,$$(OBJECTS))
	$(call say,LINK)$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)
