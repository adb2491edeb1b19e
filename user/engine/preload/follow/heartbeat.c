#include "engine/preload/follow/heartbeat.h"

#include "base/clock.h"

/* A main loop that takes longer for a turn is blocked, by a full pipe or a lost file server. */
#define LONGEST_TURN_NS (30 * NS_PER_S)

/* A robust pthread mutex would do the same, but keeps its list where a target could write. */
void heartbeat_start(struct heartbeat *heartbeat)
{
	heartbeat->entry.next = &heartbeat->owned.list;
	heartbeat->owned = (struct robust_list_head){
		.list.next = &heartbeat->entry,
		.futex_offset = (char *)&heartbeat->session->owner - (char *)&heartbeat->entry,
	};
	SYSCALL(set_robust_list, &heartbeat->owned, sizeof(heartbeat->owned));
	heartbeat->last_turn_ns = clock_now_ns();
	heartbeat->session->heartbeat = 1;
	heartbeat->session->owner = SYSCALL(gettid);
}

void heartbeat_send(struct heartbeat *heartbeat)
{
	if (clock_now_ns() < heartbeat->last_turn_ns + LONGEST_TURN_NS)
		heartbeat->session->heartbeat++;
}
