# SPDX-License-Identifier: MIT
# The CUDA driver's double, the suites that use it, and the bundle for a real GPU.

# NVIDIA's headers and compilers, against which the tests check our own declarations.
TOOLKIT := build/toolkit
TOOLKIT_STAMP := $(TOOLKIT)/complete

ifndef NETPATH_IN_GUEST
$(TOOLKIT_STAMP): selftests/cuda/fetch-toolkit
	@$< $(TOOLKIT)
endif
guest-vm-programs: $(TOOLKIT_STAMP)

DOUBLE_DIR := $(O)/selftests/cuda/double
DOUBLE := $(DOUBLE_DIR)/libcuda.so.1 $(DOUBLE_DIR)/libnvidia-ml.so.1
DOUBLE_HEADERS := $(wildcard selftests/cuda/double/*.h) $(filter %.h,$(GPU_SOURCES))

# A GPU is not sanitized either: its wide loads take in neighbouring bytes.
$(DOUBLE): $(DOUBLE_HEADERS) $(TOOLKIT_STAMP)
	@mkdir -p $(@D)
	$(call show,LD,$@)$(CC) $(NP_CPPFLAGS) $(TEST_CPPFLAGS) \
		$(filter-out -fsanitize=% -fvisibility=%,$(NP_CFLAGS)) -shared -Wl,-soname,$(@F) \
		-o $@ $(filter %.c,$^)
$(DOUBLE_DIR)/libcuda.so.1: $(filter-out %/nvml.c,$(wildcard selftests/cuda/double/*.c))
$(DOUBLE_DIR)/libnvidia-ml.so.1: selftests/cuda/double/nvml.c

# These find the double beside them, or else the real driver. Unlike a RUNPATH, an
# RPATH also holds for a dlopen() that a sanitizer has intercepted.
DOUBLE_USERS := $(call programs,engine cuda,$(O)) $(patsubst %,$(O)/selftests/devmem/%_test,gather pieces proof rdma_gpu)
$(DOUBLE_USERS): private LDFLAGS += \
	-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../cuda/double'
$(DOUBLE_USERS): | $(DOUBLE)
$(O)/selftests/cuda/export_test $(O)/selftests/devmem/pieces_test: private LDFLAGS += -Wl,--wrap=np_bind_tx

RDMA_GPU_TEST := $(O)/selftests/devmem/rdma_gpu_test
$(RDMA_GPU_TEST): private LDLIBS += $(DOUBLE_DIR)/libcuda.so.1 -Wl,--wrap=np_cpu_copy

GPU_BENCH := $(O)/selftests/bench/gpu/jobs.so
$(call programs,cuda,$(O)) $(GPU_BENCH): private LDLIBS += $(DOUBLE_DIR)/libcuda.so.1
$(call programs,cuda,$(O)): $(call support,engine)
$(GPU_BENCH): $(call objects,selftests/bench/gpu/jobs.c) $(O)/libnetpath.a | $(DOUBLE)
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK) -shared -Wl,--exclude-libs,ALL,--disable-new-dtags,-rpath,'$$ORIGIN/../lib'
$(call objects,$(wildcard selftests/cuda/*.c) selftests/bench/gpu/jobs.c): $(TOOLKIT_STAMP)
native-programs vm-programs: $(DOUBLE)
native-programs: $(GPU_BENCH)

GPU_BUNDLE := build/gpu-bundle
# A suite that steers the double, by its control.h or by $CUDA_DOUBLE, cannot run on a real driver.
GPU_SUITES = $(patsubst %.c,$(O)/%,$(shell grep -LiE 'double/|cuda_double' $(call in_dirs,engine cuda,*_test.c)))

.PHONY: gpu-bundle pack-gpu-bundle test-gpu
gpu-bundle: test-deps
	@$(MAKE) WHEEL=1 wheel-site
	@$(MAKE) pack-gpu-bundle

pack-gpu-bundle:
	@$(MAKE) -s -j$(JOBS) $(O)/netpath $(GPU_BENCH) $(GPU_SUITES)
	@selftests/cuda/make-bundle $(GPU_BUNDLE) $(GPU_BENCH) $(GPU_SUITES)

# A machine that was given the bundle may be unable to build one.
test-gpu: $(if $(BUNDLE),,gpu-bundle)
	@$(or $(BUNDLE),$(GPU_BUNDLE))/run $(ARGS)
