# make manual     build/heaptap.1 and build/heaptap.bash

.PHONY: manual
manual: $(BUILD)/heaptap.1 $(BUILD)/heaptap.bash

# A cross build names a heaptap that runs on this machine.
HOST_HEAPTAP ?= $(BUILD)/heaptap

# They are removed first, since after `sudo make install` they may be root's.
$(BUILD)/heaptap.1: $(HOST_HEAPTAP)
	$(call say,GEN)rm -f $@ && $< generate man >$@

$(BUILD)/heaptap.bash: $(HOST_HEAPTAP)
	$(call say,GEN)rm -f $@ && $< generate bash-completion >$@

$(OBJ)/user/cli/generate.o: $(wildcard user/cli/manual/*)
