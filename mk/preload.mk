# The preload engine's library, which travels inside the binary.
#
# It is linked against nothing, so that one build loads beside any version of glibc, and it ignores
# the flags that the binary is built with: they may ask for sanitizers or a static link.
#
# With general registers alone, the library cannot touch the target's vector registers or
# floating-point state. Frame pointers let a sanitizer's stacks pass through the hooks.

PRELOAD_SOURCES := $(wildcard user/agent/preload/*.c) user/agent/shared/program.c
PRELOAD_OBJECTS := $(PRELOAD_SOURCES:user/agent/%.c=$(OBJ)/agent/%.o)
PRELOAD_CFLAGS := -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -DINSIDE_TARGET -DHEAPTAP_DISABLE -iquote user \
	-iquote . -Iuser/include $(WARNINGS) -O2 -g -fPIC -fvisibility=hidden -fno-stack-protector \
	-fno-semantic-interposition -fasynchronous-unwind-tables -fno-delete-null-pointer-checks \
	-mgeneral-regs-only -fno-omit-frame-pointer -Wno-nonnull-compare -MMD -MP
PRELOAD_EXPORTS := user/agent/preload/exports.map

$(OBJ)/agent/preload/strings.o: PRELOAD_CFLAGS += -ffreestanding
$(OBJ)/agent/preload/walk.o: PRELOAD_CFLAGS += -fomit-frame-pointer
$(OBJ)/agent/%.o: user/agent/%.c mk/preload.mk
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(PRELOAD_CFLAGS) -c -o $@ $<

$(OBJ)/preload.so: $(PRELOAD_OBJECTS) $(PRELOAD_EXPORTS)
	$(call say,LINK)$(CC) -shared -nostdlib -Wl,-z,initfirst,-z,now,-Bsymbolic,--strip-debug \
		-Wl,--version-script=$(PRELOAD_EXPORTS) -o $@ $(PRELOAD_OBJECTS) -lgcc

$(OBJ)/user/engine/preload/channel/memory_file.o: $(OBJ)/preload.so
