/*
 * heaptap.h: name the parts of a program whose heap use you want to see.
 * SPDX-License-Identifier: BSD-2-Clause
 *
 *	heaptap_region_begin("parse");
 *	...
 *	heaptap_region_end();
 *
 * For C and C++, with GCC or Clang. Copy this file; there is nothing to link. Untraced, a mark is a
 * call of an empty function. Define HEAPTAP_DISABLE to compile the marks away.
 */
#ifndef HEAPTAP_H
#define HEAPTAP_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These values, and the note below, are compiled into programs, so they never change. */
enum heaptap_mark {
	HEAPTAP_MARK_BEGIN = 1,
	HEAPTAP_MARK_END = 2,
	HEAPTAP_MARK_MALLINFO = 3
};

struct heaptap_mallinfo {
	uint64_t arena;	   /* bytes that the allocator holds, without those in hblkhd */
	uint64_t uordblks; /* of those, in use */
	uint64_t fordblks; /* of those, free */
	uint64_t hblkhd;   /* bytes in blocks that have a mapping of their own */
};

#define HEAPTAP_NOTE_OWNER "heaptap"
#define HEAPTAP_NOTE_MARK_SITE 1

#if !defined(HEAPTAP_DISABLE) && defined(__linux__) && defined(__LP64__) && \
	(defined(__x86_64__) || defined(__aarch64__))

/*
 * The BPF engine probes heaptap_mark_site, and finds it by a note that survives strip; the note
 * holds the distance from its own payload to the site. The preload engine defines
 * heaptap_mark_hook.
 */
#ifdef __x86_64__
#define HEAPTAP_SITE_CODE_ "nop\n"
#define HEAPTAP_HOOK_CODE_                              \
	"movq heaptap_mark_hook@GOTPCREL(%rip), %rax\n" \
	"testq %rax, %rax\njz 9f\njmp *%rax\n9: ret\n"
#else
#define HEAPTAP_SITE_CODE_ "b 8f\n8:\n"
#define HEAPTAP_HOOK_CODE_                                                                \
	"adrp x16, :got:heaptap_mark_hook\nldr x16, [x16, :got_lo12:heaptap_mark_hook]\n" \
	"cbz x16, 9f\nbr x16\n9: ret\n"
#endif

__extension__ __asm__(
	".ifndef heaptap_mark_site\n"
	".pushsection .text.heaptap_mark_site, \"axG\", %progbits, heaptap_mark_site, comdat\n"
	".weak heaptap_mark_hook, heaptap_mark_site\n"
	".hidden heaptap_mark_site\n"
	".type heaptap_mark_site, %function\n"
	".balign 4\n"
	"heaptap_mark_site:\n" HEAPTAP_SITE_CODE_ HEAPTAP_HOOK_CODE_
	".size heaptap_mark_site, . - heaptap_mark_site\n"
	".popsection\n"
	".pushsection .note.heaptap, \"aG\", %note, heaptap_mark_site, comdat\n"
	".balign 4\n"
	".long 8, 4, 1\n"
	".asciz \"" HEAPTAP_NOTE_OWNER "\"\n"
	".long heaptap_mark_site - .\n"
	".popsection\n"
	".endif\n");

__attribute__((visibility("hidden"))) void heaptap_mark_site(int mark, const void *argument);

#else

static __inline__ void heaptap_mark_site(int mark, const void *argument)
{
	(void)mark;
	(void)argument;
}

#endif

/* Starts a pass through a region, for this thread. Regions nest. 127 bytes of the name count. */
static __inline__ void heaptap_region_begin(const char *name)
{
	const volatile char *letters = name;
	int i = 0;

	/* A probe cannot read a page that the program has never touched. */
	while (i < 127 && letters[i])
		i++;
	heaptap_mark_site(HEAPTAP_MARK_BEGIN, name);
}

/* Ends this thread's innermost region. */
static __inline__ void heaptap_region_end(void)
{
	heaptap_mark_site(HEAPTAP_MARK_END, "");
}

/* Hands over the allocator's own figures, for one whose insides heaptap cannot read. */
static __inline__ void heaptap_report_mallinfo(const struct heaptap_mallinfo *figures)
{
	heaptap_mark_site(HEAPTAP_MARK_MALLINFO, figures);
}

#ifdef __cplusplus
}

/* A region that lasts to the end of the enclosing scope. */
class heaptap_region
{
      public:
	explicit heaptap_region(const char *name)
	{
		heaptap_region_begin(name);
	}
	~heaptap_region()
	{
		heaptap_region_end();
	}

      private:
	heaptap_region(const heaptap_region &);
	heaptap_region &operator=(const heaptap_region &);
};
#endif

#endif
