# Tests and linters. pytest runs everything, the cmocka programs too, so there is one count.
#
# make test [TESTS=...] [WORKERS=N]    the arguments of pytest, and how many tests run at once
# make vmtest [KERNELS=...]            tests/vm on each of tools/vm.d/kernels; `make test` takes two

PYTHON ?= /usr/bin/python3
# Many tests mostly wait, so there are more workers than CI has CPUs.
WORKERS ?= 4
PYTEST = $(PYTHON) -m pytest --numprocesses $(WORKERS) --dist loadgroup
SANITIZE := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))

.PHONY: test vmtest unit-tests vm-binaries sanitized-archive lint format

test: all unit-tests vm-binaries
	$(PYTEST) $(TESTS)

vmtest: vm-binaries
	@tools/install-packages test
	KERNELS='$(or $(KERNELS),all)' $(PYTHON) -m pytest tests/vm

unit-tests: $(UNIT_TESTS) $(BUILD)/fuzz-elf $(BUILD)/fuzz-heap
vm-binaries: all $(BUILD)/heaptap-static-x86_64 $(BUILD)/heaptap-static-arm64

# The same rules, run again with sanitizers into a folder of their own.
sanitized-archive:
	@$(MAKE) --no-print-directory OBJ=$(BUILD)/sanitized SANITIZED=1 $(BUILD)/sanitized/all.a
ifdef SANITIZED
COMPILE += $(SANITIZE)
$(OBJ)/all.a: $(filter-out %/cli/main.o,$(OBJECTS)) $(UNIT_SUPPORT:%.c=$(OBJ)/%.o)
	$(call say,AR)rm -f $@ && $(AR) qcsT $@ $^
else
$(BUILD)/sanitized/all.a: sanitized-archive ;
endif

$(BUILD)/unit/%: tests/unit/%.c $(BUILD)/sanitized/all.a
	@mkdir -p $(@D)
	$(call say,UNIT)$(COMPILE) $(SANITIZE) -o $@ $< $(BUILD)/sanitized/all.a -lcmocka $(LIBS)

# The drivers of test_elf_fuzz.py and test_heap_fuzz.py.
$(BUILD)/fuzz-%: tests/fuzz/%.c $(BUILD)/sanitized/all.a
	$(call say,UNIT)$(COMPILE) $(SANITIZE) -o $@ $^ $(LIBS)

lint: all
	@INCLUDES='$(INCLUDES)' tools/lint $(FILES)

format:
	git ls-files -co --exclude-standard '*.[ch]' '*.cc' | xargs clang-format -i
