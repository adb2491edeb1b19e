/* What the BPF engine does before a target's file is closed. */
#include "engine/bpf/drain.h"

static void catch_up(struct engine *engine)
{
	drain_all((struct bpf_engine *)engine);
}

static void remove_probes(struct engine *engine, struct object *object)
{
	struct bpf_engine *self = (struct bpf_engine *)engine;

	for (guint i = 0; i < self->settings.recording->images->len; i++) {
		GArray *probed = state_at(self, i)->probed;

		for (guint j = probed->len; j--;)
			if (g_array_index(probed, struct code_mapping, j).object == object)
				g_array_remove_index(probed, j);
	}
	probes_remove(self->probes, object);
}

const struct file_operations bpf_file_operations = { catch_up, remove_probes };
