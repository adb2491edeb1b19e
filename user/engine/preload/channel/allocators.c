#include "engine/preload/channel/allocators.h"

#include "heap/sink.h"
#include "profile/notices.h"

static const struct object_traits *traits_of(const struct code_mapping *mapping)
{
	if (!mapping || !mapping->object || is_preload_library(mapping))
		return NULL;
	return object_traits(mapping->object);
}

bool holds_allocator(const struct code_mapping *mapping)
{
	const struct object_traits *traits = traits_of(mapping);

	return traits && !traits->is_program && traits->own_allocator != ALLOCATOR_NONE &&
	       traits->own_allocator != ALLOCATOR_OTHER;
}

static void miss(struct profile *profile, const struct code_mapping *mapping,
		 enum notice_kind cause)
{
	sink_count_loss(profile, LOSS_ENTRY_UNPROBED, 1);
	notice_add(profile, cause, mapping->object->path, 0);
}

/* Returns false if some of the mapping's entry points cannot be hooked. */
static bool publish_entry_points(struct channel *channel, const struct code_mapping *mapping,
				 const struct object_traits *traits)
{
	FOR_EACH(const struct entry_point, entry, traits->entry_points) {
		const uint64_t address = mapping->bias + entry->address;

		if (!call_is_counted(entry->shape.action) || address < mapping->start ||
		    address >= mapping->end)
			continue;
		if (traits->is_program || channel->redirect_count >= MAX_REDIRECTS)
			return false;
		channel->redirects[channel->redirect_count++] =
			(struct redirect){ address, mapping->start, mapping->end, entry->shape,
					   entry->is_resolver };
	}
	return true;
}

void allocators_publish(struct profile *profile, const GArray *mappings, struct channel *channel)
{
	FOR_EACH(const struct code_mapping, mapping, mappings) {
		const struct object_traits *traits = traits_of(mapping);

		if (traits && !publish_entry_points(channel, mapping, traits))
			miss(profile, mapping, NOTICE_BUILT_IN_ALLOCATOR);
	}
}

void allocators_check_late(struct profile *profile, const struct code_mapping *mapping)
{
	const struct object_traits *traits = traits_of(mapping);

	if (traits && traits->allocators)
		miss(profile, mapping, NOTICE_LATE_ALLOCATOR);
}
