/* A second user of the header: another unit of regions.c, or a library of its own. */
#include <heaptap.h>
#include <stdlib.h>

void library_work(void);

void library_work(void)
{
#ifdef __cplusplus
	heaptap_region scope("library");

	free(malloc(42));
#else
	heaptap_region_begin("library");
	free(malloc(42));
	heaptap_region_end();
#endif
}
