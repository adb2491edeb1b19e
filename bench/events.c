#include "bench/events.h"

#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "bench/benchmark_json.h"
#include "bench/event_channel.h"

#define EVENTS 1000
#define PAUSE_US 200	/* lets the reader fall asleep again */
#define SILENCE_MS 3000 /* after which an event is lost, as in liblog's benchmarks */

enum measure {
	LATENCY,
	DELAY,
	MEASURE_COUNT
};

static const struct {
	const char *name;
	uint64_t expected_ns; /* by Android, of its own log */
} measures[MEASURE_COUNT] = { { "latency", 3 * NS_PER_US }, { "delay", 2 * NS_PER_MS } };

static const struct {
	const char *key;
	unsigned percent;
} percentiles[] = { { "p50", 50 }, { "p90", 90 }, { "p99", 99 }, { "max", 100 } };

static const struct way {
	const char *name;
	const char *reader;
	struct error *(*open)(struct event_channel **out);
} ways[] = {
	{ "bpf_ring", "heaptap's own, woken for each event", ring_channel_open },
	{ "log_socket", "a stand-in for logd", socket_channel_open },
};

struct timing {
	const struct way *way;
	struct error *error;
	uint64_t ns[MEASURE_COUNT][EVENTS]; /* sorted */
	/* Used during a run: */
	struct event_channel *channel;
	sem_t received;
	_Atomic bool is_lost; /* the reader has given up */
};

/* Leaves the times of each event's stamp and arrival, for the writer to subtract from. */
static gpointer read_events(gpointer context)
{
	struct timing *timing = context;
	struct event_channel *channel = timing->channel;
	struct pollfd arrival = { .fd = channel->fd, .events = POLLIN };

	for (int i = 0; i < EVENTS && !timing->is_lost; i++) {
		timing->is_lost = poll(&arrival, 1, SILENCE_MS) != 1;
		if (!timing->is_lost) {
			timing->ns[LATENCY][i] = channel->receive(channel);
			timing->ns[DELAY][i] = clock_read_ns(channel->clock);
		}
		sem_post(&timing->received);
	}
	return NULL;
}

static int compare_times(const void *left, const void *right)
{
	const uint64_t *a = left;
	const uint64_t *b = right;

	return (*a > *b) - (*a < *b);
}

static struct error *time_events(struct timing *timing)
{
	sem_init(&timing->received, false, 0);

	GThread *reader = g_thread_new("reader", read_events, timing);

	for (int i = 0; i < EVENTS && !timing->is_lost; i++) {
		g_usleep(PAUSE_US);

		const uint64_t call_ns = clock_read_ns(timing->channel->clock);

		timing->channel->send(timing->channel);
		sem_wait(&timing->received);
		for (int measure = 0; measure < MEASURE_COUNT; measure++)
			timing->ns[measure][i] -= call_ns;
	}
	g_thread_join(reader);
	for (int measure = 0; measure < MEASURE_COUNT; measure++)
		qsort(timing->ns[measure], EVENTS, sizeof(uint64_t), compare_times);
	return timing->is_lost ? error_new("an event never arrived") : NULL;
}

static uint64_t percentile_ns(const struct timing *timing, enum measure measure, unsigned percent)
{
	return timing->error ? UNMEASURED : timing->ns[measure][EVENTS * percent / 100 - 1];
}

static void print_rows(const struct timing *timing, FILE *out)
{
	for (int measure = 0; measure < MEASURE_COUNT && !timing->error; measure++) {
		fprintf(out, "%-11s %-8s", timing->way->name, measures[measure].name);
		for (size_t i = 0; i < G_N_ELEMENTS(percentiles); i++)
			fprintf(out, " %9.2f",
				(double)percentile_ns(timing, measure, percentiles[i].percent) /
					NS_PER_US);
		fprintf(out, " %15.0f\n", (double)measures[measure].expected_ns / NS_PER_US);
	}
}

static void print_table(const struct timing *timings, FILE *out)
{
	fprintf(out, "%-20s", "microseconds");
	for (size_t i = 0; i < G_N_ELEMENTS(percentiles); i++)
		fprintf(out, " %9s", percentiles[i].key);
	fprintf(out, " %15s\n", "expected under");
	for (size_t i = 0; i < G_N_ELEMENTS(ways); i++)
		print_rows(&timings[i], out);
	fprintf(out,
		"\nOver %d events. Latency is from the call to the event's timestamp;\n"
		"delay is from the call until a waiting reader has the event.\n",
		EVENTS);
	for (size_t i = 0; i < G_N_ELEMENTS(ways); i++)
		if (timings[i].error)
			fprintf(out, "%s was not measured: %s.\n", ways[i].name,
				timings[i].error->message);
		else
			fprintf(out, "The reader of %s was %s.\n", ways[i].name, ways[i].reader);
}

static void write_benchmark(struct json_writer *json, const struct timing *timing,
			    enum measure measure)
{
	g_autofree char *name = g_strconcat(timing->way->name, "/", measures[measure].name, NULL);
	const uint64_t median_ns = percentile_ns(timing, measure, 50);
	const struct benchmark_run run = {
		.name = name,
		.family_index = (timing->way - ways) * MEASURE_COUNT + measure,
		.repetitions = 1,
		.iterations = timing->error ? 0 : EVENTS,
		.real_ns = median_ns,
		.cpu_ns = median_ns,
	};

	benchmark_begin_run(json, &run);
	json_text(json, "reader", timing->way->reader);
	if (timing->error) {
		json_flag(json, "error_occurred", true);
		json_text(json, "error_message", timing->error->message);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(percentiles); i++)
		json_figure(json, percentiles[i].key,
			    percentile_ns(timing, measure, percentiles[i].percent));
	json_figure(json, "expected_under", measures[measure].expected_ns);
	json_end_object(json);
}

static void write_json(const struct timing *timings, FILE *out)
{
	struct json_writer json = { .out = out, .indent_depth = 2 };

	json_begin_object(&json, NULL);
	benchmark_begin_context(&json);
	json_end_object(&json);
	json_begin_array(&json, "benchmarks");
	for (size_t i = 0; i < G_N_ELEMENTS(ways); i++)
		for (int measure = 0; measure < MEASURE_COUNT; measure++)
			write_benchmark(&json, &timings[i], measure);
	json_end_array(&json);
	json_end_object(&json);
}

struct error *events_bench_run(bool as_json, FILE *out)
{
	g_autofree struct timing *timings = g_new0(struct timing, G_N_ELEMENTS(ways));

	for (size_t i = 0; i < G_N_ELEMENTS(ways); i++) {
		struct timing *timing = &timings[i];

		timing->way = &ways[i];
		timing->error = ways[i].open(&timing->channel) ?: time_events(timing);
		timing->channel->close(timing->channel);
	}
	(as_json ? write_json : print_table)(timings, out);
	for (size_t i = 0; i < G_N_ELEMENTS(ways); i++)
		error_free(timings[i].error);
	return NULL;
}
