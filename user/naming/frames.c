#include "naming/frames.h"

#include "base/text.h"
#include "elf/dwarf/source.h"
#include "elf/symbols/symbols.h"
#include "profile/notices.h"

static const enum notice_kind notice_of[FAULT_COUNT] = {
	[FAULT_NO_SYMBOLS] = NOTICE_NO_SYMBOLS,
	[FAULT_NOT_IN_FOLDERS] = NOTICE_NOT_IN_FOLDERS,
	[FAULT_MISMATCHED] = NOTICE_DEBUG_MISMATCHED,
	[FAULT_CORRUPT] = NOTICE_DEBUG_CORRUPT,
	[FAULT_UNREADABLE] = NOTICE_CODE_UNREADABLE,
};

enum naming_fault naming_fault_of(enum debug_status status)
{
	if (status == DEBUG_MISMATCHED)
		return FAULT_MISMATCHED;
	return status == DEBUG_CORRUPT ? FAULT_CORRUPT : FAULT_NONE;
}

static void add_frame(struct profile *profile, struct location *location, struct frame frame)
{
	frame.function = profile_string(profile, frame.function);
	frame.file = profile_string(profile, frame.file);
	location->frame_count++;
	g_array_append_val(profile->stacks.frames, frame);
}

static void start_frames(const struct profile *profile, struct location *location)
{
	location->first_frame = profile->stacks.frames->len;
	location->frame_count = 0;
}

bool frames_from_file(struct profile *profile, struct location *location, struct elf_file *file)
{
	struct source_frames source;

	elf_source_at(file, location->address, &source);
	start_frames(profile, location);
	for (const struct source_frame *frame = source.frames; frame < source.frames + source.count;
	     frame++) {
		const char *name = frame->function ? elf_demangle_in(file, frame->function) : NULL;

		add_frame(profile, location,
			  (struct frame){ name, frame->file, frame->line, LANGUAGE_NATIVE });
	}
	if (!source.count)
		add_frame(profile, location, (struct frame){ 0 });
	return !source.is_damaged;
}

void frames_from_name(struct profile *profile, struct location *location, const char *name)
{
	frames_from_frame(profile, location, &(struct frame){ .function = name });
}

void frames_from_frame(struct profile *profile, struct location *location,
		       const struct frame *frame)
{
	start_frames(profile, location);
	add_frame(profile, location, *frame);
}

void frames_from_profile(struct profile *profile, struct location *location,
			 const struct profile *from, const struct location *original)
{
	start_frames(profile, location);
	for (uint32_t i = 0; i < original->frame_count; i++) {
		const struct frame *frame = &g_array_index(from->stacks.frames, struct frame,
							   original->first_frame + i);

		add_frame(profile, location, *frame);
	}
}

static const struct frame *innermost_frame(const struct stacks *stacks, const struct location *at)
{
	return &g_array_index(stacks->frames, struct frame, at->first_frame);
}

enum module_detail *frames_detail(const struct stacks *stacks)
{
	enum module_detail *details = g_new0(enum module_detail, stacks->modules->len);

	FOR_EACH(const struct location, at, stacks->locations) {
		const struct frame *frame = innermost_frame(stacks, at);

		if (at->module != NO_MODULE && (frame->file || !frame->function))
			details[at->module] = MAX(details[at->module],
						  frame->file ? DETAIL_LINES : DETAIL_LACKING);
	}
	return details;
}

static void find_unnamed_modules(const struct stacks *stacks, struct naming_outcome *outcomes)
{
	g_autofree enum module_detail *details = frames_detail(stacks);

	for (guint i = 0; i < stacks->modules->len; i++)
		if (details[i] == DETAIL_LACKING && outcomes[i].fault == FAULT_NONE &&
		    !outcomes[i].damaged_locations)
			outcomes[i].fault = FAULT_NO_SYMBOLS;
}

static void replace_notice(struct profile *profile, const struct naming_outcome *outcomes,
			   enum naming_fault fault)
{
	g_autofree bool *has_fault = g_new(bool, profile->stacks.modules->len);

	for (guint i = 0; i < profile->stacks.modules->len; i++)
		has_fault[i] = outcomes[i].fault == fault;

	g_autofree char *list = notice_list_modules(&profile->stacks, has_fault);

	notices_remove(profile, notice_of[fault], NULL);
	if (list)
		notice_add(profile, notice_of[fault], list, 0);
}

static const char *module_name(const struct profile *profile, uint32_t module)
{
	return file_name(g_array_index(profile->stacks.modules, struct module, module).path);
}

void frames_add_notices(struct profile *profile, struct naming_outcome *outcomes)
{
	find_unnamed_modules(&profile->stacks, outcomes);
	for (enum naming_fault fault = FAULT_NO_SYMBOLS; fault < FAULT_COUNT; fault++)
		replace_notice(profile, outcomes, fault);
	for (guint i = 0; i < profile->stacks.modules->len; i++)
		if (outcomes[i].damaged_locations)
			notice_add(profile, NOTICE_DEBUG_INCOMPLETE, module_name(profile, i),
				   outcomes[i].damaged_locations);
}

void frames_forget_damage(struct profile *profile, uint32_t module)
{
	notices_remove(profile, NOTICE_DEBUG_INCOMPLETE, module_name(profile, module));
}
