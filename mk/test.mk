# Tests and linters. pytest runs everything, the cmocka programs too, so there is one count.

PYTHON ?= /usr/bin/python3
SANITIZE := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))

.PHONY: test unit-tests sanitized-archive lint format

test: all unit-tests
	$(PYTHON) -m pytest $(TESTS)

unit-tests: $(UNIT_TESTS)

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

lint: all
	@INCLUDES='$(INCLUDES)' tools/lint $(FILES)

format:
	git ls-files -co --exclude-standard '*.[ch]' '*.cc' | xargs clang-format -i
