# make bench-report [STACKS=N] [TURNS=N]
# How fast reports are written, beside heaptrack_print if it is installed.

.PHONY: bench-report
bench-report: all
	STACKS='$(STACKS)' TURNS='$(TURNS)' $(PYTHON) -B bench/reports.py
