#include "bench/benchmark_json.h"

#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

void benchmark_begin_context(struct json_writer *json)
{
	const time_t now = time(NULL);
	struct utsname machine;
	char date[32];

	strftime(date, sizeof(date), "%FT%T+00:00", gmtime(&now));
	uname(&machine);
	json_begin_object(json, "context");
	json_text(json, "date", date);
	json_text(json, "host_name", machine.nodename);
	json_text(json, "executable", "heaptap");
	json_text(json, "heaptap_version", HEAPTAP_VERSION);
	json_text(json, "kernel", machine.release);
	json_text(json, "architecture", machine.machine);
	json_figure(json, "num_cpus", sysconf(_SC_NPROCESSORS_ONLN));
	json_figure(json, "json_schema_version", 1);
}

void benchmark_begin_run(struct json_writer *json, const struct benchmark_run *run)
{
	json_begin_object(json, NULL);
	json_text(json, "name", run->name);
	json_figure(json, "family_index", run->family_index);
	json_figure(json, "per_family_instance_index", 0);
	json_text(json, "run_name", run->name);
	json_text(json, "run_type", "iteration");
	json_figure(json, "repetitions", run->repetitions);
	json_figure(json, "repetition_index", run->repetition_index);
	json_figure(json, "threads", 1);
	json_figure(json, "iterations", run->iterations);
	json_figure(json, "real_time", run->real_ns);
	json_figure(json, "cpu_time", run->cpu_ns);
	json_text(json, "time_unit", "ns");
}
