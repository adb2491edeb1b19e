/* Whether a program will take the library. This code runs in heaptap, and in the library too. */
#pragma once

enum obstacle {
	OBSTACLE_NONE,
	/* Seen in the program's file. */
	OBSTACLE_STATIC,
	OBSTACLE_OTHER_LIBC,
	OBSTACLE_OTHER_MACHINE,
	OBSTACLE_PRIVILEGED,
	OBSTACLE_UNREADABLE,
	/* Seen as the program starts, or later. */
	OBSTACLE_LISTING,
	OBSTACLE_OTHER_TRACE,
	OBSTACLE_SANDBOX,
	OBSTACLE_OUT_OF_REACH,
	OBSTACLE_NO_ROOM,
	OBSTACLE_OWN_MALLOC,
	OBSTACLE_NOT_LOADED,
	OBSTACLE_UNANNOUNCED,
	OBSTACLE_TIMED_OUT,
	OBSTACLE_COUNT,
};

/* A script has its interpreter's obstacle. An empty path stands for the descriptor itself. */
enum obstacle program_obstacle(int folder, const char *path);

/*
 * Finds the file that execvp() would run, given the value of PATH or NULL. Returns name itself,
 * the buffer of PATH_MAX bytes, or NULL.
 */
const char *program_find(const char *name, const char *search_path, char *buffer);
