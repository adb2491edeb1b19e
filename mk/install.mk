# make install [PREFIX=/usr/local] [DESTDIR=]    and make uninstall
# make deb                                       build/heaptap_VERSION_ARCH.deb

PREFIX ?= /usr/local
# Not every shell expands a ~ after an equals sign.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
DOCUMENTS := $(wildcard README.md CHANGELOG.md LICENSE docs packaging/*.y*ml packaging/*.alloy)
UNITS := $(wildcard packaging/*.service)

# SOURCE:MODE:DESTINATION
INSTALLED := $(BUILD)/heaptap:755:bin/heaptap \
	user/include/heaptap.h:644:include/heaptap.h \
	$(BUILD)/heaptap.1:644:share/man/man1/heaptap.1 \
	$(BUILD)/heaptap.bash:644:share/bash-completion/completions/heaptap \
	packaging/heaptap.logtags:644:share/heaptap/heaptap.logtags \
	$(foreach file,$(UNITS),$(file):644:lib/systemd/system/$(notdir $(file))) \
	$(foreach file,$(shell find $(DOCUMENTS) -type f),\
		$(file):644:share/doc/heaptap/$(patsubst packaging/%,examples/%,$(file)))
FOR_EACH_INSTALLED = printf '%s\n' $(INSTALLED) | while IFS=: read -r source mode destination; do \
	destination="$(DESTDIR)$(PREFIX)/$$destination";

.PHONY: install uninstall deb

install: all manual
	@$(FOR_EACH_INSTALLED) install -D -m $$mode $$source "$$destination" || exit; done
	@$(foreach file,$(UNITS),sed -i 's|/usr/bin/heaptap|$(PREFIX)/bin/heaptap|' \
		"$(DESTDIR)$(PREFIX)/lib/systemd/system/$(notdir $(file))";)
	@echo "Installed $(DESTDIR)$(PREFIX)/bin/heaptap"

uninstall:
	@$(FOR_EACH_INSTALLED) rm -f "$$destination" || exit; done
	@rm -rf "$(DESTDIR)$(PREFIX)/share/heaptap" "$(DESTDIR)$(PREFIX)/share/doc/heaptap"

deb: all manual
	@tools/install-packages deb
	@rm -rf $(BUILD)/debian
	@$(MAKE) --no-print-directory -s install PREFIX=/usr DESTDIR=$(BUILD)/debian/heaptap >/dev/null
	@packaging/make-deb $(BUILD) $(VERSION)
