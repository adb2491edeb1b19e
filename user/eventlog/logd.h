/* Sends events to logd, Android's log daemon, and never waits for it. */
#pragma once

#include "base/error.h"
#include "eventlog/payload.h"
#include "profile/profile.h"

#define LOGD_SOCKET "/dev/socket/logdw"

/* What stands before the payload in each datagram. */
struct __attribute__((packed)) logd_header {
	uint8_t log_id;
	uint16_t tid;
	uint32_t seconds;
	uint32_t nanoseconds;
};

struct logd;

/* Nothing need be listening at the path yet. A path that starts with @ is an abstract name. */
struct error *logd_open(const char *path, bool with_dalvik_tags, struct logd **out);
void logd_close(struct logd *logd);
DEFINE_AUTO(logd, logd_close)

/* Stamps one event with the time and sends it. False if the socket is missing or full. */
bool logd_write(struct logd *logd, const struct payload *payload);

/* Sends what is new in a growing profile. Returns how many events were lost in all so far. */
uint64_t logd_send_news(struct logd *logd, const struct profile *profile);
