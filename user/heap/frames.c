#include "heap/frames.h"

#include "elf/symbols.h"

enum {
	MAX_INLINED_FRAMES = 128,
	MAX_LISTED_MODULES = 4,
};

/* Modules are listed between the two halves. */
static const struct {
	const char *opening;
	const char *closing;
} wordings[FAULT_COUNT] = {
	[FAULT_NO_SYMBOLS] = { "No symbols for some frames of ",
			       ". Install their debug files, or give `report --symbols DIR`." },
	[FAULT_MISMATCHED] = { "Ignored a debug file of another build for ",
			       ". Give the right one with `report --symbols DIR`." },
	[FAULT_CORRUPT] = { "Ignored corrupt debug data for ",
			    ". Give a sound copy with `report --symbols DIR`." },
	[FAULT_UNREADABLE] = { "Could not read the code that ran as ",
			       ": the file was out of reach, or was written over." },
};

enum naming_fault naming_fault_of(enum debug_status status)
{
	if (status == DEBUG_MISMATCHED)
		return FAULT_MISMATCHED;
	return status == DEBUG_CORRUPT ? FAULT_CORRUPT : FAULT_NONE;
}

static void add_frame(struct profile *profile, struct location *location, const char *function,
		      const char *file, uint32_t line)
{
	const struct frame frame = { profile_string(profile, function),
				     profile_string(profile, file), line };

	location->frame_count++;
	g_array_append_val(profile->stacks.frames, frame);
}

static void start_frames(const struct profile *profile, struct location *location)
{
	location->first_frame = profile->stacks.frames->len;
	location->frame_count = 0;
}

/* Compilers write names in UTF-8. Damage to a table of strings shows in no other way. */
static bool has_sound_names(const struct source_frame *frames, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (frames[i].function && !g_utf8_validate(frames[i].function, -1, NULL))
			return false;
	return true;
}

bool frames_from_file(struct profile *profile, struct location *location, struct elf_file *file)
{
	struct source_frame frames[MAX_INLINED_FRAMES];
	const size_t count =
		elf_source_frames(file, location->address, frames, G_N_ELEMENTS(frames));
	const bool is_sound = has_sound_names(frames, count);

	if (!count || !is_sound) {
		frames_from_name(profile, location, NULL);
		return is_sound;
	}
	start_frames(profile, location);
	for (size_t i = 0; i < count; i++) {
		g_autofree char *name =
			frames[i].function ? elf_demangle(frames[i].function) : NULL;

		add_frame(profile, location, name, frames[i].file, frames[i].line);
	}
	return true;
}

void frames_from_name(struct profile *profile, struct location *location, const char *name)
{
	start_frames(profile, location);
	add_frame(profile, location, name, NULL, 0);
}

void frames_from_profile(struct profile *profile, struct location *location,
			 const struct profile *from, const struct location *original)
{
	start_frames(profile, location);
	for (uint32_t i = 0; i < original->frame_count; i++) {
		const struct frame *frame = &g_array_index(from->stacks.frames, struct frame,
							   original->first_frame + i);

		add_frame(profile, location, frame->function, frame->file, frame->line);
	}
}

static void find_unnamed_modules(const struct stacks *stacks, enum naming_fault *faults)
{
	for (guint i = 0; i < stacks->locations->len; i++) {
		const struct location *at = &g_array_index(stacks->locations, struct location, i);

		if (at->module != NO_MODULE && faults[at->module] == FAULT_NONE &&
		    !g_array_index(stacks->frames, struct frame, at->first_frame).function)
			faults[at->module] = FAULT_NO_SYMBOLS;
	}
}

static void add_notice(struct profile *profile, const enum naming_fault *faults,
		       enum naming_fault fault)
{
	const GArray *modules = profile->stacks.modules;
	g_autoptr(GString) list = g_string_new(NULL);
	unsigned count = 0;

	for (guint i = 0; i < modules->len; i++) {
		if (faults[i] != fault || ++count > MAX_LISTED_MODULES)
			continue;

		g_autofree char *name =
			g_path_get_basename(g_array_index(modules, struct module, i).path);

		g_string_append_printf(list, "%s%s", count > 1 ? ", " : "", name);
	}
	if (count > MAX_LISTED_MODULES)
		g_string_append_printf(list, " and %u more", count - MAX_LISTED_MODULES);
	if (count)
		profile_notice(profile, "%s%s%s", wordings[fault].opening, list->str,
			       wordings[fault].closing);
}

void frames_add_notices(struct profile *profile, enum naming_fault *faults)
{
	find_unnamed_modules(&profile->stacks, faults);
	for (enum naming_fault fault = FAULT_NO_SYMBOLS; fault < FAULT_COUNT; fault++) {
		for (guint i = profile->notices->len; i-- > 0;)
			if (g_str_has_prefix(profile->notices->pdata[i], wordings[fault].opening))
				g_ptr_array_remove_index(profile->notices, i);
		add_notice(profile, faults, fault);
	}
}
