/* What this kernel can do, found by trying, since distributions backport. */
#pragma once

#include "base/error.h"

/*
 * Whether we may load BPF programs and they have what they need. errnum is EPERM if we may not.
 * From then on libbpf's messages go to the debug log.
 */
struct error *feature_check_bpf(void);
/* Needed for the array in front of the live table, and for an exact peak under threads. */
bool feature_fetching_atomics(void);
/* Whether a probe may use a hash map that takes its memory as it fills. */
bool feature_lazy_hash_maps(void);
/* False where a return probe makes a system call that a seccomp filter can punish. */
bool feature_return_probes_pass_seccomp(void);
/* False where a return probe crashes a thread that has a shadow stack. */
bool feature_return_probes_keep_shadow_stacks(void);
