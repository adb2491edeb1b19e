#include "memory/scan/runtimes.h"

const char *runtime_that_hides_pointers(struct process_memory *memory)
{
	for (size_t i = 0; i < memory->smaps.count; i++)
		if (g_str_has_suffix(memory->smaps.areas[i].mapping.name, "/libjvm.so"))
			return "the JVM";
	return NULL;
}
