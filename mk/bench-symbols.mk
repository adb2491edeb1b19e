# make bench-symbols [ANDROID=DIR] [PEERS=DIR] [LLVM=FILE] [TURNS=N]
# Symbol lookup beside its peers. ANDROID holds libunwindstack's files, and PEERS its driver.

.PHONY: bench-symbols
bench-symbols: all
	@ANDROID='$(ANDROID)' PEERS='$(PEERS)' LLVM='$(LLVM)' TURNS='$(TURNS)' \
		$(PYTHON) -B bench/symbols.py
