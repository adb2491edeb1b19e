#include "profile/memory.h"

struct mallinfo_figures mallinfo_figures_from(const void *reported)
{
	uint64_t words[4];

	memcpy(words, reported, sizeof(words));
	return (struct mallinfo_figures){ figure_of(words[0]), figure_of(words[1]),
					  figure_of(words[2]), figure_of(words[3]) };
}

const char *heap_obstacle_name(enum heap_obstacle obstacle)
{
	static const char *const names[] = {
		[HEAP_OBSTACLE_NONE] = "none",		 [HEAP_OBSTACLE_ALLOCATOR] = "allocator",
		[HEAP_OBSTACLE_LAYOUT] = "layout",	 [HEAP_OBSTACLE_DENIED] = "denied",
		[HEAP_OBSTACLE_SWAPPED] = "swapped",	 [HEAP_OBSTACLE_UNSTEADY] = "unsteady",
		[HEAP_OBSTACLE_SCATTERED] = "scattered", [HEAP_OBSTACLE_TIME] = "time",
		[HEAP_OBSTACLE_SKIPPED] = "skipped",	 [HEAP_OBSTACLE_GO] = "go",
	};

	return obstacle < G_N_ELEMENTS(names) ? names[obstacle] : NULL;
}

void memory_reading_clear(void *reading)
{
	struct memory_reading *memory = reading;

	g_clear_pointer(&memory->mappings, g_array_unref);
	g_clear_pointer(&memory->descriptors, g_array_unref);
}

void memory_reading_assign(struct memory_reading *to, const struct memory_reading *from)
{
	memory_reading_clear(to);
	*to = *from;
	g_array_ref(to->mappings);
	g_array_ref(to->descriptors);
}
