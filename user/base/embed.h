#pragma once

/*
 * Puts a file into the binary as NAME[], up to NAME_end[], followed by a NUL. The path is relative
 * to the source tree or to the object folder; a rule in mk/ must make the object depend on it.
 */
#define EMBED(name, path)                                                                    \
	__asm__(".pushsection .rodata\n.balign 16\n" #name ":\n.incbin \"" path "\"\n" #name \
		"_end:\n.byte 0\n.popsection");                                              \
	extern const char(name)[] __attribute__((visibility("hidden")));                     \
	extern const char name##_end[] __attribute__((visibility("hidden")))
