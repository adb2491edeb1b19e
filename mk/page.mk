# The HTML report's script. Its files share one scope, and main.js starts it once the rest is defined.

PAGE := user/report/html/page
PAGE_SCRIPTS := $(filter-out %/main.js,$(sort $(wildcard $(PAGE)/*.js))) $(PAGE)/main.js

$(OBJ)/page.js: $(PAGE_SCRIPTS)
	@mkdir -p $(@D)
	$(call say,JOIN)cat $^ >$@

$(OBJ)/user/report/html/page.o: $(OBJ)/page.js $(PAGE)/page.html $(PAGE)/page.css

.PHONY: lint-page
lint: lint-page
# Only Debian's own build of Node.js looks for Debian's modules by itself.
lint-page:
	$(call say,ESLINT)NODE_PATH=/usr/share/nodejs eslint --format unix $(PAGE_SCRIPTS)
