# make bench-explain [GIB=N] [TURNS=N]
# How long explain takes, what it adds to a busy server's latency, and what sampling costs.

.PHONY: bench-explain
bench-explain: all
	GIB='$(GIB)' TURNS='$(TURNS)' $(PYTHON) -B bench/explain.py
