/* Notices of forks, execs, exits and new code, in the order in which they happened. */
#pragma once

#include "engine/bpf/maps/programs.h"
#include "target/maps.h"

enum notice_kind {
	NOTICE_FORK,  /* of a thread, too: then pid is parent_pid */
	NOTICE_BIRTH, /* follows that of a process, from the thread that has forked */
	NOTICE_CLAIM, /* of a spare slot */
	NOTICE_EXEC,  /* it has begun, and cannot fail any more */
	NOTICE_EXIT,  /* of a thread; or its exec of a setuid program, which ends its perf events */
	NOTICE_CODE,
	NOTICE_DYING, /* the last thread of a process waits for the reader */
	NOTICE_CATCH, /* a probe waits for the catcher */
	NOTICE_LOST,
};

struct notice {
	enum notice_kind kind;
	uint64_t time_ns; /* as clock_now_ns() has it */
	pid_t pid;
	pid_t tid;
	pid_t parent_pid;
	pid_t parent_tid;
	struct probe_notice probe; /* for a birth, a claim or a catch */
	char name[16];		   /* of the program, for an exec */
	struct mapping mapping;
};

struct sideband;

enum sideband_kind {
	SIDEBAND_NOTICES,
	SIDEBAND_CATCHES, /* with forks and exits, which do not make it readable */
};

struct error *sideband_open(const struct programs *programs, enum sideband_kind kind,
			    struct sideband **out);
void sideband_close(struct sideband *sideband);

/* Readable when there are notices. */
int sideband_fd(const struct sideband *sideband);
/* Visits all that had happened when it was called. Returns whether later ones are waiting. */
bool sideband_read(struct sideband *sideband,
		   void (*visit)(const struct notice *notice, void *context), void *context);

/* What must be taken off our clock to get the kernel's, inside a time namespace. */
int64_t kernel_clock_offset_ns(void);
