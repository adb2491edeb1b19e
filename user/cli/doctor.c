#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "engine/bpf/follow/images.h"
#include "engine/bpf/inject/injection.h"
#include "engine/bpf/maps/features.h"
#include "engine/bpf/probes/calibration.h"
#include "engine/bpf/probes/placement.h"
#include "memory/allocators/in_use.h"
#include "profile/names.h"
#include "report/text/style.h"
#include "target/process.h"

static void print_line(const char *colour, const char *verdict, const char *topic, const char *text)
{
	g_autofree char *printable = text_printable(text);

	printf("  %s%-8s%s%-15s%s\n", colour, verdict, style_for(stdout).reset, topic, printable);
}

static void print_error(const char *colour, const char *verdict, const char *topic,
			struct error *error)
{
	print_line(colour, verdict, topic, error->message);
	if (error->hint)
		print_line("", "", "", error->hint);
	error_free(error);
}

static G_GNUC_PRINTF(2, 3) void verdict_ok(const char *topic, const char *format, ...)
{
	g_autofree char *text = FORMAT_ARGUMENTS(format);

	print_line(style_for(stdout).green, "ok", topic, text);
}

/* Tracing works, with the limit that the error describes. Takes the error. */
static void verdict_limit(const char *topic, struct error *limit)
{
	print_error(style_for(stdout).yellow, "limit", topic, limit);
}

/* Tracing does not work. Takes the error. */
static void verdict_problem(const char *topic, struct error *problem)
{
	print_error(style_for(stdout).red, "problem", topic, problem);
}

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

static bool examine_machine(void)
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

/* The entry points that nearly all of a program's calls go to. */
static bool is_busy(const struct probe_site *site)
{
	static const char *const names[] = { "malloc", "calloc", "realloc", "free", NULL };

	return site->shape.action != CALL_RET && g_strv_contains(names, site->function);
}

static void examine_allocator(struct object *object)
{
	const struct object_traits *traits = object_traits(object);
	unsigned unplaced;
	g_autoptr(GArray) sites = placement_plan(object, true, &unplaced);
	g_autoptr(GString) names = g_string_new(NULL);
	g_autoptr(GString) stepped = g_string_new(NULL);

	for (enum allocator allocator = 0; allocator < ALLOCATOR_COUNT; allocator++)
		if (traits->allocators & 1U << allocator)
			g_string_append_printf(names, "%s%s", names->len ? " and " : "",
					       allocator_name(allocator));
	FOR_EACH(const struct probe_site, site, sites)
		if (is_busy(site) && !site->is_emulated)
			g_string_append_printf(stepped, "%s%s", stepped->len ? ", " : "",
					       site->function);
	verdict_ok("allocator", "%s in %s, %u probe sites", names->str, object->path, sites->len);
	if (stepped->len)
		verdict_limit("speed", error_new("the kernel must single-step the probes on %s",
						 stepped->str));
	if (unplaced)
		verdict_limit("entry points",
			      error_new("%u cannot be probed, so counts will be marked incomplete",
					unplaced));
}

static struct error *examine_files(pid_t pid, const GArray *mappings)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	bool has_allocator = false;

	for (guint i = 0; i < mappings->len; i++) {
		struct object *object = g_array_index(mappings, struct code_mapping, i).object;

		if (!object || !g_hash_table_add(seen, object))
			continue;
		if (!object->elf && object->path[0] == '/')
			verdict_limit("files",
				      error_new("cannot read %s, so its frames get no names",
						object->path));
		if (object->elf)
			TRY(object_check_probes(object));
		if (object_traits(object)->allocators) {
			examine_allocator(object);
			has_allocator = true;
		}
	}
	if (!has_allocator)
		return error_hint(error_new(NO_KNOWN_ALLOCATOR),
				  "trace an unstripped build, or see 'heaptap explain %d'", pid);
	verdict_ok("in use", "%s", allocator_name(allocator_in_use(pid, mappings)));
	return NULL;
}

static void examine_injection(struct object_cache *cache, pid_t pid)
{
	AUTO(injector) *injector = injector_new(cache);
	struct error *refusal = injector_check(injector, pid);
	bool has_jumps;

	if (refusal)
		verdict_limit("--inject", error_prefix(refusal, "would be refused"));
	else
		verdict_ok("--inject", "nothing stands in its way");
	error_log_debug(injector_avoid_jumps(injector, pid, &has_jumps));
	if (has_jumps)
		verdict_limit(
			"gate",
			error_hint(error_new("its allocator jumps to the gate of an --inject"),
				   "if that has ended, the next --inject removes the jumps"));
}

static bool examine_target(pid_t pid)
{
	AUTO(object_cache) *cache = object_cache_new();
	g_autoptr(GArray) mappings = NULL;
	g_autofree char *command = process_command(pid);
	g_autofree char *printable = text_printable(command);

	printf("\npid %d: %s\n", pid, printable);

	struct error *error =
		object_cache_scan_untraced(cache, pid, &mappings) ?: examine_files(pid, mappings);

	if (error)
		verdict_problem("target", error);
	else
		examine_injection(cache, pid);
	return !error;
}

static struct error *run(char **operands, int *status)
{
	pid_t pid = 0;

	if (operands[0])
		TRY(process_find(operands[0], &pid));
	*status = !examine_machine();
	if (pid && !examine_target(pid))
		*status = 1;
	puts(*status ? "\nTracing with BPF will not work until each problem is mended."
		     : "\nReady to trace.");
	return NULL;
}

COMMAND(.name = "doctor", .question = QUESTION_TROUBLE, .rank = 1, .operands = "[TARGET]",
	.summary = "Show what this kernel, user and target allow",
	.description =
		"Tries each thing that tracing needs, and says how to mend what fails. A limit\n"
		"costs speed or some figures; a problem prevents tracing, and makes the exit\n"
		"status 1. TARGET is a pid or a process name. It is only read, never probed.\n"
		"If it has a seccomp filter, one thread is stopped for a moment to read that.\n",
	.examples = "sudo heaptap doctor\n"
		    "sudo heaptap doctor nginx\n",
	.max_operands = 1, .run = run);
