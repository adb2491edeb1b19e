/* What a running HotSpot JVM says about itself, in the tables that it exports for debuggers. */
#pragma once

#include "target/object.h"

bool object_is_jvm(const struct object *object);
/* Whether -XX:+PreserveFramePointer is in force. False if that cannot be read. */
bool hotspot_keeps_frame_pointers(pid_t pid, const struct code_mapping *mapping);
