#pragma once

/*
 * A function's name without its return type, template arguments, parameters and clone suffix.
 * Anything that is not a C, C++ or Rust name stays as it is. The caller frees it.
 */
char *short_name(const char *function);
