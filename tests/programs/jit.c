/* Runs code with no file, under two names in turn at one address, and lists it in a perf map. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Calls its second argument with its first, from a frame that has a frame pointer. */
#ifdef __aarch64__
static const unsigned code[] = { 0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0 };
#else
static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3 };
#endif

static __attribute__((noinline)) void run(FILE *map, void *room, const char *name, size_t size)
{
	fprintf(map, "%lx %zx %s\r\nnot a line of a map\n", (unsigned long)room, sizeof(code),
		name);
	fflush(map);
	((void (*)(size_t, void *(*)(size_t)))room)(size, malloc);
	/* The map has no times, so its reader must have caught up before the room is reused. */
	sleep(1);
}

int main(void)
{
	char path[64];
	char *room = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

	FILE *map = fopen(path, "wx");

	if (!map || room == MAP_FAILED)
		return 1;
	memcpy(room, code, sizeof(code));
	__builtin___clear_cache(room, room + sizeof(code));
	mprotect(room, sizeof(code), PROT_READ | PROT_EXEC);
	run(map, room, "JS:first app.js:1", 4001);
	run(map, room, "JS:second app.js:2", 4002);
	return unlink(path);
}
