# make            build/heaptap
# make test       every test (tools/test also installs what they need)
# make lint       formatter, linters
# V=1 shows whole commands. Each further job has a file in mk/.

VERSION := 0.1.0
ARCH ?= $(patsubst aarch64,arm64,$(shell uname -m))
BUILD ?= build
OBJ ?= $(BUILD)/obj
CLANG ?= clang
PKG_CONFIG ?= $(CROSS_COMPILE)pkg-config
ifeq ($(origin CC),default)
CC = $(CROSS_COMPILE)gcc
endif

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef \
	$(if $(WERROR),-Werror)
PACKAGES := glib-2.0 libbpf libdw libelf libdeflate zlib liblzma libzstd capstone libprotobuf-c \
	libevent_extra libevent_core ncursesw minizip
PACKAGE_CFLAGS := $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(PKG_CONFIG) --cflags $(PACKAGES))))
LIBS := -Wl,--as-needed,--gc-sections $(shell $(PKG_CONFIG) --libs $(PACKAGES)) -liberty -lm -pthread
INCLUDES := -iquote user -iquote . -iquote $(OBJ) -Iuser/include $(PACKAGE_CFLAGS)
# user/base/embed.h finds its files through the assembler's search path.
COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE -DHEAPTAP_VERSION='"$(VERSION)"' $(INCLUDES) \
	-Wa,-I$(OBJ) -ffunction-sections -fdata-sections $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP

ifeq ($(V),1)
say =
else
say = @printf '  %-7s %s\n' '$(1)' '$@';
endif

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

# The files in mk/ may add to SOURCES and GENERATED_OBJECTS.
SOURCES := $(filter-out user/agent/preload/%,$(sort $(shell find user -name "*.c"))) $(wildcard bench/*.c)
GENERATED_OBJECTS :=
OBJECTS = $(SOURCES:%.c=$(OBJ)/%.o) $(GENERATED_OBJECTS)
include $(filter-out mk/test.mk,$(wildcard mk/*.mk)) mk/test.mk

all: $(BUILD)/heaptap

$(BUILD)/heaptap: $(OBJECTS)
	$(call say,LINK)$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(OBJ)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(call say,CC)$(COMPILE) -c -o $@ $<

clean:
	rm -rf $(BUILD)

-include $(shell find $(OBJ) -name '*.d' 2>/dev/null)
