#include "trace/machine.h"

#include <linux/oom.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/address_limit.h"
#include "base/cleanup.h"
#include "base/keyed_number.h"
#include "base/units.h"
#include "memory/footprint/cgroup.h"

uint64_t machine_free_bytes(void)
{
	const uint64_t available = file_number_after("/proc/meminfo", "\nMemAvailable:", MIB) * KIB;
	const struct cgroup_memory cgroup = cgroup_of_process(getpid());
	const uint64_t cgroup_room = cgroup_memory_room(&cgroup);
	const uint64_t address_room = address_limit_room();

	return MIN(available, MIN(cgroup_room, address_room));
}

uint64_t machine_oom_kills(void)
{
	return file_number_after("/proc/vmstat", "\noom_kill ", 0);
}

void machine_offer_self_to_oom_killer(void)
{
	AUTO_FCLOSE FILE *score = fopen("/proc/self/oom_score_adj", "we");

	if (score)
		fprintf(score, "%d", OOM_SCORE_ADJ_MAX);
}

void machine_allow_all_descriptors(void)
{
	const rlim_t most = file_number_after("/proc/sys/fs/nr_open", "", 0);
	struct rlimit limit = { most, most };

	if ((!most || setrlimit(RLIMIT_NOFILE, &limit)) && !getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}
