/* Stands in for x86_64/ on the processors that have no gate. */
#include "engine/bpf/inject/injection.h"

#ifndef __x86_64__
struct injector *injector_new(G_GNUC_UNUSED struct object_cache *objects)
{
	return NULL;
}

void injector_free(G_GNUC_UNUSED struct injector *injector)
{
}

struct error *injector_check(G_GNUC_UNUSED struct injector *injector, G_GNUC_UNUSED pid_t pid)
{
	return error_hint(error_new("--inject works only on x86-64"), "leave out --inject");
}

struct error *injector_install(struct injector *injector, pid_t pid,
			       G_GNUC_UNUSED struct installed_gate *gate)
{
	return injector_check(injector, pid);
}

struct error *injector_remove(G_GNUC_UNUSED struct injector *injector, G_GNUC_UNUSED pid_t pid)
{
	return NULL;
}

bool injector_finds_gate(G_GNUC_UNUSED pid_t pid)
{
	return false;
}

bool injector_finds_patches(G_GNUC_UNUSED struct injector *injector, G_GNUC_UNUSED pid_t pid)
{
	return false;
}
#endif
