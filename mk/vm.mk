# make vmtest [KERNELS=...]    tests/vm on each of tools/vm.d/kernels; `make test` takes two

.PHONY: vmtest vm-binaries
vm-binaries: all $(BUILD)/heaptap-static-x86_64 $(BUILD)/heaptap-static-arm64

test: vm-binaries

vmtest: vm-binaries
	@tools/install-packages test
	KERNELS='$(or $(KERNELS),all)' $(PYTHON) -m pytest tests/vm
