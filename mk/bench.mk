# The benchmarks of docs/performance.md. Most take TURNS=N.
#
# make bench [PEERS=DIR] [PARTS="loop real start crowd memory inject-pair inject-servers inject-pauses"]
#     What tracing costs, as root. DIR holds bcc's memleak and bpftrace.
# make bench-preload [ARGS=...]
#     The preload engine, beside heaptrack.
# make bench-python ARGS=PYTHON
#     Python's frames, beside memray. PYTHON has memray, numpy, pygments and docutils.
# make bench-symbols [ANDROID=DIR] [PEERS=DIR] [LLVM=FILE] [DWARF=FILE]
#     Symbol lookup. ANDROID holds libunwindstack's files, and PEERS its driver.
# make bench-explain [GIB=N]
#     How long explain takes, what it adds to a busy server's latency, and what sampling costs.
# make bench-scan [GIB=N]
#     A scan beside LeakSanitizer, and on a heap of N GiB (default 10).
# make bench-report bench-page [STACKS=N]
#     Each report beside heaptrack_print, with serve and top if root; how fast a large page opens.

.PHONY: bench bench-preload bench-python bench-symbols bench-explain bench-scan bench-report bench-page

bench: all $(BUILD)/floor
	$(PYTHON) -B bench/overhead.py $(PARTS)

bench-preload bench-python bench-symbols bench-explain bench-scan bench-page: bench-%: all
	$(PYTHON) -B bench/$*.py $(ARGS)

bench-report: all
	$(PYTHON) -B bench/reports.py
	$(PYTHON) -B bench/live.py

.SECONDEXPANSION:
$(BUILD)/floor: $(OBJ)/bench/programs/floor.o $$(filter-out $$(OBJ)/user/cli/%,$$(OBJECTS))
	$(call say,LINK)$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)
