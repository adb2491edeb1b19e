/* The marks of heaptap.h. */
#include "agent/preload/writer.h"

EXPORTED void heaptap_mark_hook(int mark, const void *argument);

static void begin_region(const char *name)
{
	char body[REGION_NAME_BYTES] = "";

	for (size_t i = 0; i < sizeof(body) - 1 && name[i]; i++)
		body[i] = name[i];
	write_record(RECORD_REGION_BEGAN, body);
}

void heaptap_mark_hook(int mark, const void *argument)
{
	if (!is_counting())
		return;
	if (mark == HEAPTAP_MARK_BEGIN)
		begin_region(argument);
	else if (mark == HEAPTAP_MARK_END)
		write_record(RECORD_REGION_ENDED, NULL);
	else if (mark == HEAPTAP_MARK_MALLINFO && argument)
		write_record(RECORD_MALLINFO, argument);
}
