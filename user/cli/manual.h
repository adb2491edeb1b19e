/* The man page and the shell completion, made from the command tables. */
#pragma once

#include <stdio.h>

void manual_write_man_page(FILE *out);
void manual_write_bash_completion(FILE *out);
