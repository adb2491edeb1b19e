#include "engine/bpf/inject/gates.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/file.h>

#include "agent/gate/layout.h"
#include "base/clock.h"
#include "base/each.h"
#include "base/log.h"
#include "engine/bpf/follow/images.h"
#include "engine/bpf/inject/injection.h"
#include "profile/notices.h"
#include "target/process.h"

#define TICK_NS (250 * NS_PER_MS)
/* A sample and its free cost a busy server about 15 us, so these take nearly 1% of a thread. */
#define SAMPLES_PER_TICK 125
/* With a smaller quota a cell's probability wanders by chance, and the estimates get wider. */
#define STEADY_QUOTA 12
#define MAX_TICKS_PER_PERIOD 4
#define FRESH_START_EPOCHS 1024 /* more than any cell lags behind */
#define MAX_QUOTA 256
/* A cell's live samples get fewer as the gate fills up, so that no bucket overflows. */
#define MAX_SHARE_BITS 11
#define MIN_SHARE_BITS 2
#define REMEMBERED_PER_SHARE_BIT 12288

struct gated_image {
	struct installed_gate gate;
	int memory; /* /proc/PID/mem; -1 if the process no longer has the gate */
	struct gate_settings settings;
	unsigned ticks_per_period, ticks_gone;
	struct samples samples;
};

struct gates {
	struct recording *recording;
	struct injector *injector;
	GPtrArray *images; /* struct gated_image * */
	GHashTable *pids;  /* of every process that may have patches of ours */
	uint64_t next_tick_ns;
};

static void gated_image_free(void *data)
{
	struct gated_image *gated = data;

	close_fd(&gated->memory);
	samples_clear(&gated->samples);
	g_free(gated);
}

struct gates *gates_new(struct recording *recording)
{
	const struct gates made = { recording, injector_new(recording->objects),
				    g_ptr_array_new_with_free_func(gated_image_free),
				    g_hash_table_new(NULL, NULL), 0 };

	return g_memdup2(&made, sizeof(made));
}

/* Returns false if the process has no gate, and so passes none on to its children. */
static bool restore(const struct gates *gates, pid_t pid)
{
	AUTO_CLOSE int lock = -1;

	if (!injector_finds_gate(pid))
		return false;

	struct error *error =
		injector_lock(pid, LOCK_EX, &lock) ? injector_remove(gates->injector, pid) : NULL;

	if (error && error->errnum != ESRCH)
		log_error("pid %d keeps its gate, which is now idle: %s. 'heaptap attach --inject "
			  "%d -d 1s' removes it",
			  pid, error->message, pid);
	error_log_debug(error);
	return true;
}

void gates_release(struct gates *gates)
{
	if (!gates)
		return;

	g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
	GHashTableIter each;
	void *key;

	for (g_hash_table_iter_init(&each, gates->pids); g_hash_table_iter_next(&each, &key, NULL);)
		g_array_append_vals(pids, &(pid_t){ GPOINTER_TO_INT(key) }, 1);
	/* Until its code is restored, a process may fork a child that we have not heard of. */
	for (guint i = 0; i < pids->len; i++) {
		if (!restore(gates, g_array_index(pids, pid_t, i)))
			continue;

		g_autoptr(GArray) tree = process_tree(g_array_index(pids, pid_t, i));

		FOR_EACH(const pid_t, descendant, tree)
			if (g_hash_table_add(gates->pids, GINT_TO_POINTER(*descendant)))
				g_array_append_val(pids, *descendant);
	}
	g_hash_table_remove_all(gates->pids);
}

void gates_free(struct gates *gates)
{
	if (!gates)
		return;
	gates_release(gates);
	g_ptr_array_unref(gates->images);
	g_hash_table_unref(gates->pids);
	injector_free(gates->injector);
	g_free(gates);
}

#define STATE_OFFSET(gated, member) \
	((off_t)((gated)->gate.state_address + offsetof(struct gate_state, member)))

/* The descriptor stays with one program's memory, but an exec may have come before it was opened.
 */
static bool reaches_gate(const struct gated_image *gated)
{
	struct gate_header wanted, found;

	return pread(gated->gate.file, &wanted, sizeof(wanted), 0) == sizeof(wanted) &&
	       pread(gated->memory, &found, sizeof(found),
		     (off_t)(gated->gate.state_address - GATE_CODE_BYTES)) == sizeof(found) &&
	       !memcmp(&wanted, &found, sizeof(found));
}

static void write_state(struct gated_image *gated, const void *bytes, size_t size, off_t offset)
{
	if (pwrite(gated->memory, bytes, size, offset) != (ssize_t)size)
		close_fd(&gated->memory);
}

static struct gate_usage read_usage(const struct gated_image *gated)
{
	struct gate_usage usage;

	if (pread(gated->memory, &usage, sizeof(usage), STATE_OFFSET(gated, usage)) !=
	    sizeof(usage))
		return (struct gate_usage){ gated->settings.period, 0 };
	return usage;
}

/* An earlier trace's samples would only take up room. Untouched pages stay untouched. */
static void forget_earlier_samples(struct gated_image *gated)
{
	static const uint64_t empty[GATE_BUCKET_WAYS];
	const size_t count = 1 << GATE_BUCKET_BITS;
	g_autofree uint8_t *used_ways = g_malloc0(count);

	if (!read_usage(gated).remembered ||
	    pread(gated->memory, used_ways, count, STATE_OFFSET(gated, used_ways)) < 0)
		return;
	for (size_t i = 0; i < count; i++) {
		if (!used_ways[i])
			continue;
		write_state(gated, empty, 1, STATE_OFFSET(gated, used_ways) + (off_t)i);
		write_state(gated, empty, sizeof(empty),
			    STATE_OFFSET(gated, buckets) + (off_t)(i * sizeof(empty)));
	}

	const size_t live_bytes = sizeof(uint64_t) << GATE_CELL_BITS;
	g_autofree void *no_blocks = g_malloc0(live_bytes);

	write_state(gated, no_blocks, live_bytes, STATE_OFFSET(gated, live_blocks));
	write_state(gated, empty, sizeof(int64_t), STATE_OFFSET(gated, usage.remembered));
}

static uint64_t new_salt(void)
{
	return (uint64_t)g_random_int() << 32 | g_random_int() | 1;
}

static void change_salt(struct gated_image *gated)
{
	gated->settings.salt = new_salt();
	write_state(gated, &gated->settings.salt, sizeof(gated->settings.salt),
		    STATE_OFFSET(gated, settings.salt));
}

static struct gated_image *add_image(struct gates *gates, struct image *image,
				     const struct installed_gate *gate)
{
	struct gated_image *gated = g_new(struct gated_image, 1);
	const int memory = process_open(image->process->pid, "mem", O_RDWR);

	*gated = (struct gated_image){ .gate = *gate, .memory = memory };
	if (!reaches_gate(gated) || pread(memory, &gated->settings, sizeof(gated->settings),
					  STATE_OFFSET(gated, settings)) < 0)
		close_fd(&gated->memory);
	samples_init(&gated->samples, image);
	image->gate_state =
		(struct address_range){ gate->state_address,
					gate->state_address + round_up(sizeof(struct gate_state),
								       getpagesize()) };
	g_ptr_array_add(gates->images, gated);
	g_hash_table_add(gates->pids, GINT_TO_POINTER(image->process->pid));
	return state_of(image)->gated = gated;
}

static struct error *inject(struct gates *gates, struct probes *probes, struct tracee *tracee)
{
	struct installed_gate gate;
	const struct probe_set *set;

	if (!injector_lock(tracee->pid, LOCK_EX, &tracee->code_lock))
		return error_new(HAS_ANOTHER_HEAPTAP);
	TRY(injector_install(gates->injector, tracee->pid, &gate));

	struct gated_image *known = state_of(tracee->image)->gated;

	if (known) {
		sink_count_loss(gates->recording->profile, LOSS_ENTRY_UNPROBED,
				gate.unpatched - MIN(known->gate.unpatched, gate.unpatched));
		known->gate.unpatched = gate.unpatched;
		return NULL;
	}

	struct gated_image *gated = add_image(gates, tracee->image, &gate);

	sink_count_loss(gates->recording->profile, LOSS_ENTRY_UNPROBED, gate.unpatched);
	forget_earlier_samples(gated);
	TRY(probes_of_gate(probes, gate.file, gate.report_offset, &set));
	attachment_add(&tracee->attachment, set->events->pdata[0]);
	TRY(attachment_refresh(&tracee->attachment));
	gated->ticks_per_period = 1;
	/* Every caller starts with a probability of 1. */
	gated->settings = (struct gate_settings){
		.epoch = gated->settings.epoch + FRESH_START_EPOCHS,
		.quota = MAX_QUOTA,
		.sample_bytes = gates->recording->profile->sample_bytes,
		.salt = new_salt(),
		.period = (uint32_t)read_usage(gated).samples,
		.share_bits = MAX_SHARE_BITS,
	};
	write_state(gated, &gated->settings, sizeof(gated->settings),
		    STATE_OFFSET(gated, settings));
	return NULL;
}

struct error *gates_add(struct gates *gates, struct probes *probes, struct tracee *tracee)
{
	struct error *error = inject(gates, probes, tracee);

	if (error && !error->hint)
		error_hint(error, "trace without --inject, or use 'heaptap scan'");
	return error_prefix(error, "--inject is refused");
}

void gates_add_fork(struct gates *gates, struct tracee *child, const struct image *parent)
{
	injector_lock(child->pid, LOCK_EX, &child->code_lock);
	change_salt(add_image(gates, child->image, &state_of(parent)->gated->gate));
	/* The next child may make all its calls before heaptap hears of it. */
	change_salt(state_of(parent)->gated);
}

void gates_forget(struct gates *gates, struct probes *probes, struct image *image)
{
	if (!gates || !state_of(image)->gated)
		return;

	const pid_t pid = image->process->pid;
	const int file = state_of(image)->gated->gate.file;
	bool may_have_patches = image->process->ending == ENDING_RUNNING;
	bool file_is_used = may_have_patches;

	g_ptr_array_remove_fast(gates->images, g_steal_pointer(&state_of(image)->gated));
	for (guint i = 0; i < gates->images->len; i++) {
		const struct gated_image *other = gates->images->pdata[i];

		may_have_patches |= other->samples.image->process->pid == pid;
		file_is_used |= other->gate.file == file;
	}
	if (!may_have_patches)
		g_hash_table_remove(gates->pids, GINT_TO_POINTER(pid));
	if (file_is_used || !probes)
		return;
	probes_remove_gate(probes, file);
	injector_close_gate(gates->injector, file);
}

/*
 * Hot callers share the budget equally, and each takes one or two quotas in a period. If they are
 * many, the period gets longer. It ends early when the load has changed.
 */
static void adapt_rates(struct gated_image *gated, uint64_t sample_bytes)
{
	const struct gate_usage usage = read_usage(gated);
	const uint32_t taken = (uint32_t)usage.samples - gated->settings.period;
	const double room = (double)SAMPLES_PER_TICK * ++gated->ticks_gone / MAX(taken, 1);
	uint32_t epoch; /* which the gate may have set back */

	if (gated->ticks_gone < gated->ticks_per_period && room > 0.25 && room < 4)
		return;
	if (pread(gated->memory, &epoch, sizeof(epoch), STATE_OFFSET(gated, settings.epoch)) !=
	    sizeof(epoch))
		return;

	/* The cells follow a new quota only slowly, so a full correction would overshoot. */
	const double quota_per_tick = (double)gated->settings.quota /
				      MAX(gated->ticks_per_period, 1) * CLAMP(sqrt(room), 0.25, 2);

	gated->settings.epoch = epoch + (gated->settings.quota * room >= 1);
	gated->ticks_gone = 0;
	gated->ticks_per_period =
		(unsigned)MIN(ceil(STEADY_QUOTA / quota_per_tick), MAX_TICKS_PER_PERIOD);
	gated->settings.quota =
		(uint32_t)CLAMP(round(quota_per_tick * gated->ticks_per_period), 1, MAX_QUOTA);
	gated->settings.sample_bytes = sample_bytes;
	gated->settings.period = (uint32_t)usage.samples;
	gated->settings.share_bits =
		(uint32_t)CLAMP(MAX_SHARE_BITS - usage.remembered / REMEMBERED_PER_SHARE_BIT,
				MIN_SHARE_BITS, MAX_SHARE_BITS);
	write_state(gated, &gated->settings, sizeof(gated->settings),
		    STATE_OFFSET(gated, settings));
}

void gates_maintain(struct gates *gates, uint64_t read_until_ns)
{
	if (!gates)
		return;

	const bool is_due = read_until_ns >= gates->next_tick_ns;

	if (is_due)
		gates->next_tick_ns = read_until_ns + TICK_NS;
	for (guint i = 0; i < gates->images->len; i++) {
		struct gated_image *gated = gates->images->pdata[i];

		if (gated->samples.image->process->ending == ENDING_RUNNING)
			samples_age(&gated->samples, read_until_ns);
		if (is_due && gated->memory >= 0)
			adapt_rates(gated, gates->recording->profile->sample_bytes);
	}
}

struct samples *gates_samples(const struct image *image)
{
	return state_of(image)->gated ? &state_of(image)->gated->samples : NULL;
}

struct error *gates_exclude(struct object_cache *objects, struct tracee *tracee)
{
	const pid_t pid = tracee->pid;
	AUTO(injector) *injector = injector_new(objects);

	if (!injector_lock(pid, LOCK_SH, &tracee->code_lock))
		return error_new("another heaptap is sampling it with --inject");

	bool has_jumps;
	struct error *error = injector_avoid_jumps(injector, pid, &has_jumps);

	if (has_jumps)
		notice_add(tracee->image->profile, NOTICE_GATE_LEFT, tracee->image->process->name,
			   0);
	return error_hint(error_prefix(error, "it has the gate of an earlier --inject"),
			  "'heaptap attach --inject %d -d 1s' removes the gate", pid);
}
