# The driver of tests/e2e/test_elf_fuzz.py, under the same sanitizers as the unit tests.

unit-tests: $(BUILD)/fuzz-elf

$(BUILD)/fuzz-elf: tests/fuzz/elf.c $(BUILD)/sanitized/all.a
	$(call say,UNIT)$(COMPILE) $(SANITIZE) -o $@ $^ $(LIBS)
