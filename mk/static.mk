# make static [ARCH=arm64]    build/heaptap-static-ARCH: one file that runs on a bare system

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/heaptap
HOST_ARCH := $(patsubst aarch64,arm64,$(shell uname -m))
DEV_PACKAGES := $(filter %-dev,$(file <tools/packages/build.txt))
SYSROOT := $(CACHE)/sysroot-arm64

.PHONY: static arm64-toolchain
static: $(BUILD)/heaptap-static-$(ARCH)

# $(call link_static,ARCH,TOOL PREFIX,VARIABLES) runs the ordinary rules again, in a folder of its
# own. The symbol table stays, since `heaptap bench` probes its own allocator.
define link_static
@mkdir -p $(BUILD)/$(1)
+@$(MAKE) --no-print-directory STATIC=1 ARCH=$(1) BUILD=$(BUILD)/$(1) CROSS_COMPILE=$(2) \
	PKG_CONFIG='pkg-config --static' $(3) $(BUILD)/$(1)/heaptap
$(call say,STRIP)$(2)strip --strip-debug -o $@ $(BUILD)/$(1)/heaptap
endef

$(BUILD)/heaptap-static-$(HOST_ARCH): $(BUILD)/heaptap
	$(call link_static,$(HOST_ARCH),,OBJ=$(OBJ))

ifneq ($(HOST_ARCH),arm64)
$(BUILD)/heaptap-static-arm64: export PKG_CONFIG_SYSROOT_DIR := $(SYSROOT)
$(BUILD)/heaptap-static-arm64: export PKG_CONFIG_LIBDIR := $(SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig
$(BUILD)/heaptap-static-arm64: arm64-toolchain
	$(call link_static,arm64,aarch64-linux-gnu-,CC='aarch64-linux-gnu-gcc --sysroot=$(SYSROOT)')
endif

arm64-toolchain:
	@tools/install-packages cross
	@tools/fetch-debian bookworm arm64 $(SYSROOT) $(DEV_PACKAGES)

ifdef STATIC
# Android's pages may be of 16 KiB.
LIBS += -static -Wl,-z,max-page-size=16384

# As the last archive, it is used only where elfutils' own leave its functions undefined.
LIBS += $(BUILD)/libelf_search_trees.a
$(BUILD)/heaptap: | $(BUILD)/libelf_search_trees.a
$(BUILD)/libelf_search_trees.a: $(OBJ)/packaging/libelf_search_trees.o
	$(call say,AR)rm -f $@ && $(CROSS_COMPILE)ar rcs $@ $<
endif
