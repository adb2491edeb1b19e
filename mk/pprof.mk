# The C code for pprof's messages.

PROTOC_C ?= protoc-c
GENERATED_OBJECTS += $(OBJ)/pprof.pb-c.o

$(OBJ)/%.pb-c.c $(OBJ)/%.pb-c.h: user/report/export/%.proto
	@mkdir -p $(@D)
	$(call say,PROTO)$(PROTOC_C) --proto_path=$(<D) --c_out=$(@D) $<

$(OBJ)/pprof.pb-c.o: $(OBJ)/pprof.pb-c.c
	$(call say,CC)$(COMPILE) -c -o $@ $<

$(OBJ)/user/report/export/pprof.o: $(OBJ)/pprof.pb-c.h
