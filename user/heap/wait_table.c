#include "heap/wait_table.h"

#include "base/clock.h"

/* Dalvik's rule: a wait this long is always sampled, and a shorter one in proportion. */
#define CERTAIN_WAIT_US 500
/* Past this, the older half of the samples is dropped. */
#define MAX_SAMPLES 1024
/* Past this, new threads' waits are summed under thread 0, so that only stacks add to the size. */
#define MAX_THREAD_SITES 4096

struct wait_table {
	uint64_t waits;
	uint64_t wait_ns;
	struct histogram lengths;
	GHashTable *sites; /* a set of struct wait_site, owned by site_list */
	GPtrArray *site_list;
	GArray *samples; /* struct wait_sample */
};

static guint hash_site(const void *key)
{
	const struct wait_site *site = key;

	return site->stack * 65599 + site->tid;
}

static gboolean is_same_site(const void *a, const void *b)
{
	const struct wait_site *left = a, *right = b;

	return left->stack == right->stack && left->stack_complete == right->stack_complete &&
	       left->tid == right->tid;
}

struct wait_table *wait_table_new(void)
{
	struct wait_table *table = g_new0(struct wait_table, 1);

	table->sites = g_hash_table_new(hash_site, is_same_site);
	table->site_list = g_ptr_array_new_with_free_func(g_free);
	table->samples = g_array_new(false, false, sizeof(struct wait_sample));
	return table;
}

void wait_table_free(struct wait_table *table)
{
	if (!table)
		return;
	histogram_clear(&table->lengths);
	g_hash_table_destroy(table->sites);
	g_ptr_array_unref(table->site_list);
	g_array_unref(table->samples);
	g_free(table);
}

static struct wait_site *site_of(struct wait_table *table, struct stack_ref stack, uint32_t tid)
{
	struct wait_site key = { .stack = stack.id, .stack_complete = stack.complete, .tid = tid };
	struct wait_site *site = g_hash_table_lookup(table->sites, &key);

	if (!site && table->site_list->len >= MAX_THREAD_SITES) {
		key.tid = 0;
		site = g_hash_table_lookup(table->sites, &key);
	}
	if (!site) {
		site = g_memdup2(&key, sizeof(key));
		g_hash_table_add(table->sites, site);
		g_ptr_array_add(table->site_list, site);
	}
	return site;
}

static void maybe_sample(struct wait_table *table, const struct wait_event *event)
{
	const uint64_t wait_us = MIN(event->wait_ns / NS_PER_US, CERTAIN_WAIT_US);
	const struct wait_sample sample = {
		.time_ns = event->time_ns,
		.wait_ns = event->wait_ns,
		.size = figure_of(event->size),
		.stack = event->stack.id,
		.tid = event->tid,
		.action = event->action,
		.percent = 100 * wait_us / CERTAIN_WAIT_US,
	};

	if (g_random_int_range(0, 100) >= sample.percent)
		return;
	if (table->samples->len == MAX_SAMPLES)
		g_array_remove_range(table->samples, 0, MAX_SAMPLES / 2);
	g_array_append_val(table->samples, sample);
}

void wait_table_record(struct wait_table *table, const struct wait_event *event)
{
	struct wait_site *site = site_of(table, event->stack, event->tid);

	site->waits++;
	site->wait_ns += event->wait_ns;
	table->waits++;
	table->wait_ns += event->wait_ns;
	histogram_add(&table->lengths, size_bin(event->wait_ns), 1);
	maybe_sample(table, event);
}

void wait_table_export(const struct wait_table *table, struct process *process)
{
	struct lock_waits *waits = &process->lock_waits;

	waits->waits = figure_of(table->waits);
	waits->wait_ns = table->wait_ns;
	histogram_clear(&waits->lengths);
	waits->lengths = histogram_copy(&table->lengths);
	g_array_set_size(waits->sites, 0);
	for (guint i = 0; i < table->site_list->len; i++)
		g_array_append_vals(waits->sites, table->site_list->pdata[i], 1);
	g_array_set_size(waits->samples, 0);
	g_array_append_vals(waits->samples, table->samples->data, table->samples->len);
}
