/*
 * android_app APK OFFSET: maps the library stored at that offset, as Android's loader does, and
 * prints "ready". After a byte on stdin, or its end, it calls the library.
 */
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define RESERVED_BYTES (1 << 20)

typedef void entry_function(void *(*allocate)(size_t), void (*release)(void *));

static entry_function *load(int apk, off_t start)
{
	char *base = mmap(NULL, RESERVED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct {
		Elf64_Ehdr header;
		Elf64_Phdr segments[16];
	} file;

	if (pread(apk, &file, sizeof(file), start) != sizeof(file))
		err(1, "pread");
	for (int i = 0; i < file.header.e_phnum; i++) {
		const Elf64_Phdr *segment = &file.segments[i];
		const size_t lead = segment->p_vaddr % getpagesize();

		if (segment->p_type == PT_LOAD && segment->p_filesz &&
		    mmap(base + segment->p_vaddr - lead, segment->p_filesz + lead,
			 PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0),
			 MAP_PRIVATE | MAP_FIXED, apk,
			 start + segment->p_offset - lead) == MAP_FAILED)
			err(1, "mmap");
	}
	return (entry_function *)(base + file.header.e_entry);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: android_app APK OFFSET");

	entry_function *entry = load(open(argv[1], O_RDONLY), atol(argv[2]));

	puts("ready");
	fflush(stdout);
	if (read(STDIN_FILENO, &(char){ 0 }, 1) < 0)
		err(1, "read");
	entry(malloc, free);
	return 0;
}
