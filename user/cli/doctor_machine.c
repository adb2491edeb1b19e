#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "base/units.h"
#include "cli/doctor.h"
#include "engine/bpf/maps/features.h"
#include "engine/bpf/probes/calibration.h"

/* What a kernel may lack without preventing a trace. */
struct feature {
	const char *topic;
	bool (*is_present)(void);
	const char *with;
	const char *without;
	const char *remedy;
};

static bool may_use_ptrace(void)
{
	g_autofree char *scope = NULL;

	return !g_file_get_contents("/proc/sys/kernel/yama/ptrace_scope", &scope, NULL, NULL) ||
	       scope[0] != '3';
}

static bool has_page_tables_in_proc(void)
{
	return access("/proc/self/smaps", R_OK) == 0 && access("/proc/self/pagemap", R_OK) == 0;
}

static const struct feature features[] = {
	{ "peak", feature_fetching_atomics, "exact, also under threads",
	  "without fetching atomics the peak can be off by the calls in flight",
	  "Linux 5.12 has them on x86-64 and 5.18 on arm64, if net.core.bpf_jit_enable is 1" },
	{ "tables", feature_lazy_hash_maps, "take kernel memory only as they fill",
	  "each table takes all its kernel memory when it is added",
	  "Linux 6.1 takes it as needed; --max-memory sets the cap" },
	{ "return probes", feature_return_probes_pass_seccomp, "safe under seccomp filters",
	  "a seccomp filter could kill the target for one, so slower probes stand in",
	  "Linux 6.12.14 and 6.14 have the fix" },
	{ "children", may_use_ptrace, "'run' can meet each one before its first allocation",
	  "ptrace is forbidden, so 'run' may miss the first allocations of a process",
	  "boot without kernel.yama.ptrace_scope=3" },
	{ "RSS ledger", has_page_tables_in_proc, "smaps and pagemap can be read",
	  "without smaps and pagemap the parts of the RSS are null",
	  "they need a kernel with CONFIG_PROC_PAGE_MONITOR" },
};

static struct error *check_capabilities(void)
{
	static const struct {
		unsigned number;
		const char *name;
	} needed[] = { { CAP_SYS_ADMIN, "CAP_SYS_ADMIN" }, { CAP_SYS_PTRACE, "CAP_SYS_PTRACE" } };
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
	g_autoptr(GString) missing = g_string_new(NULL);

	syscall(SYS_capget, &header, held);
	for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
		if (!(held[CAP_TO_INDEX(needed[i].number)].effective &
		      CAP_TO_MASK(needed[i].number)))
			g_string_append_printf(missing, "%s%s", missing->len ? " and " : "",
					       needed[i].name);
	if (!missing->len)
		return NULL;
	return error_hint(
		error_new("uid %u lacks %s", geteuid(), missing->str), "%s",
		geteuid() ? "use sudo, or 'heaptap run --engine preload', which needs no rights"
			  : "start the container with --privileged");
}

static bool examine_probes(void)
{
	struct error *error = check_capabilities();
	struct probe_costs costs;

	if (error) {
		verdict_problem("rights", error);
		return false;
	}
	verdict_ok("rights", "may load probes and read other processes");
	error = bpf_engine_rehearse(&costs);
	if (error) {
		verdict_problem("probes", error);
		return false;
	}
	verdict_ok("probes", "load and fire; a hit costs %s ns, or %s ns if it is single-stepped",
		   format_count(costs.emulated_ns).text, format_count(costs.stepped_ns).text);
	return true;
}

bool examine_machine(void)
{
	struct utsname system;

	uname(&system);
	printf("%s %s on %s\n", system.sysname, system.release, system.machine);
	/* Without working probes, most features cannot be tried. */
	if (!examine_probes())
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(features); i++) {
		const struct feature *feature = &features[i];

		if (feature->is_present())
			verdict_ok(feature->topic, "%s", feature->with);
		else
			verdict_limit(feature->topic, error_hint(error_new("%s", feature->without),
								 "%s", feature->remedy));
	}
	return true;
}
