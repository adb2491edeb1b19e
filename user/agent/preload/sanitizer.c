#include "agent/preload/sanitizer.h"

#include "agent/preload/call_steps.h"

/* More than the recording of an allocation uses. */
#define WIPED_STACK_BYTES 2048

/* A call that awaits its report. */
struct announced_call {
	/* sp is 0 if no call is pending. fp may hold any pointer, so it is disguised. */
	struct caller caller;
	uint64_t size;
	uint64_t old; /* disguised: the followed block that the call replaces, or 0 */
	bool copies_string;
	enum allocation_function function;
};

static __thread struct announced_call announced __attribute__((tls_model("initial-exec")));

bool sanitizer_reports;
/* LSan's realloc makes no report in some versions. */
static bool reports_realloc;

/* Copies of the address that stayed below the stack pointer could later hide a leak. */
static __attribute__((noinline)) void wipe_stack(void)
{
	uint64_t words[WIPED_STACK_BYTES / sizeof(uint64_t)];

	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
		((volatile uint64_t *)words)[i] = 0;
}

static __attribute__((noinline)) void note_report(uint64_t address, uint64_t reported_size)
{
	struct announced_call call = announced;

	announced.caller.sp = 0;
	call.caller.fp = disguised(call.caller.fp);
	if (!note_result(address, call.copies_string ? reported_size : call.size, call.function,
			 &call.caller) &&
	    disguised(call.old))
		write_record(RECORD_RELEASED, NULL);
}

static void on_allocation(uint64_t address, uint64_t size)
{
	if (UNLIKELY(!sanitizer_reports))
		sanitizer_reports = true;
	if (!announced.caller.sp)
		return;
	note_report(address, size);
	wipe_stack();
}

static void on_free(__attribute__((unused)) uint64_t address)
{
}

void sanitizer_start(void)
{
	int (*install)(__typeof__(&on_allocation), __typeof__(&on_free)) =
		symbol_next("__sanitizer_install_malloc_and_free_hooks");

	/* TSan leaves out some reports, and checks for no leaks. */
	if (!install || !symbol_next("__lsan_do_leak_check") ||
	    real.malloc != (symbol_next("__interceptor_trampoline_malloc")
				    ?: symbol_next("__interceptor_malloc")))
		return;
	reports_realloc = symbol_next("__asan_init");
	install(on_allocation, on_free);
}

void sanitizer_note_failure(void)
{
	if (!announced.caller.sp)
		return;
	announced.caller.sp = 0;
	/* A strdup may leave the work to a malloc that is announced in turn. */
	if (announced.copies_string || !is_counting())
		return;
	if (disguised(announced.old))
		note_kept((struct block_body){ .address = disguised(announced.old) });
	note_result(0, announced.size, announced.function, NULL);
}

bool sanitizer_announce(const struct call *call)
{
	const enum call_action action = call->shape.action;
	const struct caller *caller = call->caller;
	const uint64_t size = requested_bytes(call);
	uint64_t old = 0;

	if (!is_counting() || is_inner_call(caller))
		return true;
	sanitizer_note_failure();
	note_loader_state();
	if (action == CALL_FREE) {
		note_free(call);
		return true;
	}
	if (action == CALL_REALLOCATE && reports_realloc && size) {
		old = note_releasing(call).address;
	} else if (action != CALL_ALLOCATE && action != CALL_ALLOCATE_INTO && action != CALL_NEW) {
		return false;
	}
	announced = (struct announced_call){
		.caller = { caller->pc, caller->sp, disguised(caller->fp) },
		.size = size,
		.old = disguised(old),
		.function = call->shape.function,
		.copies_string = copies_string(&call->shape),
	};
	return true;
}

bool sanitizer_announce_redirected(const struct redirect *entry, const uint64_t *arguments,
				   const struct caller *caller)
{
	const struct call call = redirected_call(entry, arguments, caller);

	return sanitizer_reports && sanitizer_announce(&call);
}
