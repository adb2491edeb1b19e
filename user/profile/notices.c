#include "profile/notices.h"

#include "base/address_limit.h"
#include "base/each.h"
#include "base/text.h"

#define MAX_LISTED_MODULES 4

#define UNCOUNTED "Some calls of ", " went uncounted: "
#define WITHOUT_LIBC " without libc; only --engine bpf follows those."
#define NOT_HOOKED ", whose calls a preloaded library cannot see; --engine bpf counts them."
#define SOUND_COPY ". Give a sound copy with `report --symbols DIR`."

/* A sentence of an older profile is recognised only while the wording here is the same. */
static const struct wording {
	const char *before_subject;
	const char *after_subject;
	const char *after_count; /* NULL if the kind has no count */
} wordings[NOTICE_KINDS] = {
	[NOTICE_TEXT] = { "", "" },
	[NOTICE_STACK_TABLE_FULL] = { "",
				      "There was no room for more distinct stacks, so allocations "
				      "with new ones have none. Raise --max-memory." },
	[NOTICE_OUT_OF_MEMORY] = { "", "The trace ended early, as heaptap ran short of "
				       "memory: " ADDRESS_LIMIT_HINT "." },
	[NOTICE_UNHEARD_CHILDREN] = { "", "Some children ended unheard, so they may be programs "
					  "started" WITHOUT_LIBC },
	[NOTICE_WAITED] = { "", " spent much of its time waiting for heaptap to keep up; --sample "
				"512K avoids that." },
	[NOTICE_OWN_STACKS_CUT] = { "",
				    " got signals inside the allocator, where return probes cut "
				    "short any stack that its own handler takes, as a profiler's "
				    "does. --engine preload keeps those stacks whole, and so does "
				    "attaching to a process that already handles SIGPROF." },
	[NOTICE_CHANNEL_OVERWRITTEN] = { UNCOUNTED
					 "it wrote over the memory that it shares with heaptap." },
	[NOTICE_CALLS_DROPPED] = { UNCOUNTED "heaptap was stopped, a signal handler interrupted a "
					     "call, or memory ran out." },
	[NOTICE_STARTED_WITHOUT_LIBC] = { "", " started programs" WITHOUT_LIBC },
	[NOTICE_ENDED_WITHOUT_LIBC] = { "", " did not end through exit(), so it may have run other "
					    "programs" WITHOUT_LIBC },
	[NOTICE_BUILT_IN_ALLOCATOR] = { "", " has an allocator built in" NOT_HOOKED },
	[NOTICE_LATE_ALLOCATOR] = { "", " has an allocator that was loaded after the "
					"start" NOT_HOOKED },
	[NOTICE_NO_SYMBOLS] = { "No symbols for some frames of ",
				". Install their debug files, or give `report --symbols DIR`." },
	[NOTICE_DEBUG_MISMATCHED] = { "Ignored a debug file of another build for ",
				      ". Give the right one with `report --symbols DIR`." },
	[NOTICE_DEBUG_CORRUPT] = { "Ignored corrupt debug data for ", SOUND_COPY },
	[NOTICE_CODE_UNREADABLE] = { "Could not read the code that ran as ",
				     ": the file was out of reach, or was written over." },
	[NOTICE_DEBUG_INCOMPLETE] = { "The debug data for ", " is corrupt or incomplete: ",
				      " of its addresses may lack names, lines or inlined "
				      "calls" SOUND_COPY },
	[NOTICE_UNNAMED_ROOTS] = { "No symbols for some holders in ",
				   ". Install their debug files, or give `scan --symbols DIR`." },
	[NOTICE_FILES_NOT_FOUND] = { "Names are missing, and a runtime that hides pointers may go "
				     "unnoticed, without ",
				     ". Give `scan --symbols DIR` with the same build of each." },
	[NOTICE_NOT_IN_FOLDERS] = { "Nothing under --symbols has the build id of ",
				    ". Debug files must come from the very build that ran." },
	[NOTICE_DEBUG_PACKAGES] = { "For the missing names, install ",
				    " from the distribution's archive of debug packages, or set "
				    "DEBUGINFOD_URLS." },
	[NOTICE_GATE_LEFT] = { "", " still has the idle gate of an earlier --inject. The next "
				   "`attach --inject` removes it." },
	[NOTICE_UNKNOWN_PYTHON] = { "Stacks have no Python frames, as heaptap does not know the "
				    "version or build of ",
				    ". It knows CPython 3.9 to 3.14, with the GIL." },
	[NOTICE_SEARCH_TOO_SLOW] = { "The search for lost blocks in ",
				     " ran out of time. `heaptap scan` has no such limit." },
	[NOTICE_SEARCH_TOO_LARGE] = { "The search for lost blocks in ",
				      " needed more memory than is free, or than --max-memory "
				      "allows." },
	[NOTICE_SEARCH_FAILED] = { "The heap of ", " could not be searched for lost blocks. "
						   "`heaptap scan` says why." },
};

void notice_add(struct profile *profile, enum notice_kind kind, const char *subject, uint64_t count)
{
	const struct notice notice = { kind, profile_string(profile, subject), count };

	FOR_EACH(const struct notice, known, profile->notices)
		if (known->kind == kind && known->count == count &&
		    g_str_equal(known->subject, subject))
			return;
	g_array_append_val(profile->notices, notice);
}

void notices_remove(struct profile *profile, enum notice_kind kind, const char *subject)
{
	for (guint i = profile->notices->len; i-- > 0;) {
		const struct notice *notice = &g_array_index(profile->notices, struct notice, i);

		if (notice->kind == kind && (!subject || g_str_equal(notice->subject, subject)))
			g_array_remove_index(profile->notices, i);
	}
}

char *notice_text(const struct notice *notice)
{
	const struct wording *words = &wordings[notice->kind];
	g_autofree char *count = g_strdup_printf("%" G_GUINT64_FORMAT, notice->count);

	return g_strconcat(words->before_subject, notice->subject, words->after_subject,
			   words->after_count ? count : NULL, words->after_count, NULL);
}

struct notice notice_from_text(struct profile *profile, const char *text)
{
	for (enum notice_kind kind = NOTICE_TEXT + 1; kind < NOTICE_KINDS; kind++) {
		const struct wording *words = &wordings[kind];
		const char *start = text + strnlen(text, strlen(words->before_subject));
		const char *end = g_strrstr(start, words->after_subject);

		if (!end)
			continue;

		g_autofree char *subject = g_strndup(start, end - start);
		const uint64_t count =
			g_ascii_strtoull(end + strlen(words->after_subject), NULL, 10);
		g_autofree char *rebuilt = notice_text(&(struct notice){ kind, subject, count });

		if (g_str_equal(rebuilt, text))
			return (struct notice){ kind, profile_string(profile, subject), count };
	}
	return (struct notice){ NOTICE_TEXT, text, 0 };
}

char *notice_list_modules(const struct stacks *stacks, const bool *is_listed)
{
	GString *list = g_string_new(NULL);
	unsigned count = 0;

	for (guint i = 0; i < stacks->modules->len; i++)
		if ((!is_listed || is_listed[i]) && ++count <= MAX_LISTED_MODULES)
			g_string_append_printf(
				list, "%s%s", count > 1 ? ", " : "",
				file_name(g_array_index(stacks->modules, struct module, i).path));
	if (count > MAX_LISTED_MODULES)
		g_string_append_printf(list, " and %u more", count - MAX_LISTED_MODULES);
	return g_string_free(list, !count);
}
