/* For a test program whose first argument names the function to run. */
#pragma once

#include <string.h>

struct scene {
	const char *name;
	void (*play)(void);
};

/* Returns the exit status: 2 if no scene has the name, which may be NULL. */
#define PLAY_SCENE(scenes, name) play_scene(scenes, sizeof(scenes) / sizeof(*(scenes)), name)

/* Inlined, so that main() is each scene's caller. */
static inline __attribute__((always_inline)) int play_scene(const struct scene *scenes,
							    size_t count, const char *name)
{
	for (size_t i = 0; name && i < count; i++) {
		if (strcmp(name, scenes[i].name) == 0) {
			scenes[i].play();
			return 0;
		}
	}
	return 2;
}
