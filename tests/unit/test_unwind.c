/* Unwinds our own stack, and our own libc's functions, beside libgcc's unwinder and the CFI. */
#include "unit.h"

#include <dlfcn.h>
#include <glib/gstdio.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unwind.h>

#include "elf/symbols/symbols.h"
#include "stacks/address_space.h"
#include "unwind/cfi.h"
#include "unwind/paths.h"
#include "unwind/stack_effect.h"
#include "unwind/step.h"

#define NOT_INLINED __attribute__((noinline))

enum {
	COPY_BYTES = 64 * 1024,
	MAX_FRAMES = 64,
};

/* A stack as it was, and what libgcc made of it. */
static struct capture {
	struct registers registers;
	uint8_t bytes[COPY_BYTES];
	struct stack_copy copy;
	uint64_t addresses[MAX_FRAMES];
	size_t depth;
	bool is_whole; /* on arm64, libgcc gives up in the PLT and the vdso */
} capture;
static uint64_t stack_end;
static volatile sig_atomic_t wants_capture;

static struct {
	struct object_cache *objects;
	struct target_root *root;
	struct stack_budget budget;
	struct stack_table *table;
	struct address_space *space;
} own;

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, G_GNUC_UNUSED void *unused)
{
	static const uint8_t numbers[] = { DWARF_PRESERVED };
	int is_exact;
	const uint64_t pc = _Unwind_GetIPInfo(context, &is_exact);

	if (!capture.depth) {
		capture.registers = (struct registers){ .pc = pc, .sp = _Unwind_GetCFA(context) };
		for (unsigned i = 0; i < PRESERVED_REGISTERS; i++)
			capture.registers.preserved[i] = _Unwind_GetGR(context, numbers[i]);
	}
	capture.is_whole = !pc;
	if (pc && capture.depth < MAX_FRAMES)
		capture.addresses[capture.depth++] = pc - !is_exact;
	return _URC_NO_REASON;
}

static NOT_INLINED __attribute__((no_sanitize_address)) void take_capture(void)
{
	capture.depth = 0;
	_Unwind_Backtrace(note_frame, NULL);
	capture.copy = (struct stack_copy){ capture.registers.sp,
					    MIN(stack_end - capture.registers.sp, COPY_BYTES),
					    capture.bytes };
	for (size_t i = 0; i < capture.copy.size; i++)
		capture.bytes[i] = ((const volatile uint8_t *)capture.copy.address)[i];
}

static void find_stack_end(void)
{
	pthread_attr_t attributes;
	void *start;
	size_t size;

	pthread_getattr_np(pthread_self(), &attributes);
	pthread_attr_getstack(&attributes, &start, &size);
	pthread_attr_destroy(&attributes);
	stack_end = (uint64_t)start + size;
}

static struct unwound unwind_capture(void)
{
	return address_space_unwind(own.space, 0, &capture.registers, &capture.copy, 0);
}

static void assert_same_as_libgcc(void)
{
	const struct unwound unwound = unwind_capture();
	stack_id expected = NO_STACK;

	for (size_t i = capture.depth; i-- > 0;)
		expected = address_space_callee(own.space, 0, expected, capture.addresses[i]);
	assert_in_range(capture.depth, 3, MAX_FRAMES - 1);
	assert_true(capture.is_whole ? unwound.stack.id == expected : OWN_MACHINE == EM_AARCH64);
	assert_true(unwound.stack.complete);
	assert_false(unwound.wanted_more);
}

static int open_own_process(G_GNUC_UNUSED void **state)
{
	g_autoptr(GArray) mappings = NULL;

	own.objects = object_cache_new();
	assert_no_error(target_root_open(getpid(), &own.root));
	assert_no_error(object_cache_scan(own.objects, getpid(), own.root, &mappings));
	own.budget.bytes_left = INT64_MAX;
	own.table = stack_table_new(&own.budget);
	own.space = address_space_new(own.table, own.root, getpid(), getpid());
	for (guint i = 0; i < mappings->len; i++)
		address_space_map(own.space, 0, &g_array_index(mappings, struct code_mapping, i));
	find_stack_end();
	return 0;
}

static int close_own_process(G_GNUC_UNUSED void **state)
{
	address_space_free(own.space);
	stack_table_free(own.table);
	object_cache_free(own.objects);
	target_root_unref(own.root);
	return 0;
}

/* gcc gives this a CFA that is an expression. */
static NOT_INLINED __attribute__((no_sanitize_address)) void realigned(size_t size)
{
	_Alignas(128) char aligned[128];
	char *sized = __builtin_alloca(size + 1);

	__asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
	if (size > 1)
		take_capture();
	__asm__ volatile("");
}

static void a_realigned_frame(G_GNUC_UNUSED void **state)
{
	realigned(100);
	assert_same_as_libgcc();
}

static void *capture_thread(G_GNUC_UNUSED void *unused)
{
	find_stack_end();
	take_capture();
	return NULL;
}

static void a_thread(G_GNUC_UNUSED void **state)
{
	g_thread_join(g_thread_new("capture", capture_thread, NULL));
	find_stack_end();
	assert_same_as_libgcc();
}

static void on_alarm(G_GNUC_UNUSED int number)
{
	if (wants_capture)
		take_capture();
	wants_capture = false;
}

/* Signals land in prologues, epilogues, the PLT and the vdso. */
static void signals_at_any_instruction(G_GNUC_UNUSED void **state)
{
	const struct itimerval often = { { 0, 200 }, { 0, 200 } }, never = { { 0, 0 }, { 0, 0 } };
	int (*read_clock)(clockid_t, struct timespec *) =
		dlsym(dlopen("libc.so.6", RTLD_NOW), "clock_gettime");
	struct timespec now;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	for (unsigned i = 0; i < 2000; i++) {
		for (wants_capture = true; wants_capture;) {
			read_clock(CLOCK_MONOTONIC, &now);
			realigned(g_str_hash("") != 0);
		}
		assert_same_as_libgcc();
	}
	setitimer(ITIMER_REAL, &never, NULL);
}

static void a_short_copy_is_incomplete_and_top_is_enough(G_GNUC_UNUSED void **state)
{
	take_capture();

	const struct unwound whole = unwind_capture();

	for (capture.copy.size = 0; !unwind_capture().stack.complete; capture.copy.size++)
		assert_true(unwind_capture().wanted_more);
	assert_in_range(capture.copy.size, 64, whole.top - capture.copy.address);
	assert_int_equal(unwind_capture().stack.id, whole.stack.id);
}

static void an_unreadable_or_random_stack_is_incomplete(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	take_capture();
	memset(capture.bytes, 0, sizeof(capture.bytes));
	assert_false(unwind_capture().stack.complete);
	for (unsigned round = 0; round < 200; round++) {
		for (size_t i = 0; i < 512; i++)
			capture.bytes[i] = g_rand_int(random);
		assert_false(unwind_capture().stack.complete);
	}
}

static const char *libc_path(void)
{
	Dl_info info;

	assert_true(dladdr(dlsym(dlopen("libc.so.6", RTLD_NOW), "getpid"), &info));
	return info.dli_fname;
}

/* The return addresses in every few of libc's functions. */
static GArray *find_calls(struct elf_file *libc, size_t count)
{
	AUTO(disassembler) *disassembler = disassembler_new(OWN_MACHINE, libc);
	GArray *calls = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct elf_function function;
	Elf64_Shdr text;

	assert_true(elf_file_section(libc, ".text", &text));
	for (uint64_t at = text.sh_addr; at < text.sh_addr + text.sh_size;
	     at += text.sh_size / count) {
		if (!elf_function_at(libc, at, &function))
			continue;
		for (uint64_t pc = function.address; pc < function.address + function.size;) {
			const struct stack_effect instruction = stack_effect_at(disassembler, pc);

			pc += instruction.size ?: function.size;
			if (instruction.flow == FLOW_CALL)
				g_array_append_val(calls, pc);
		}
	}
	return calls;
}

struct tally {
	unsigned agreed, differed;
};

static void compare_rules(struct unwind_rule truth, struct unwind_rule found, struct tally *tally)
{
	if (truth.kind != RULE_PLAIN || found.kind != RULE_PLAIN || truth.base != found.base)
		return;
	if (truth.cfa_offset == found.cfa_offset && truth.return_slot == found.return_slot &&
	    truth.slots[BASE_FP] == found.slots[BASE_FP])
		tally->agreed++;
	else
		tally->differed++;
}

static void rules_from_instructions_agree_with_cfi(G_GNUC_UNUSED void **state)
{
	AUTO(elf_file) *libc = NULL;
	struct tally epilogues = { 0 }, prologues = { 0 };

	assert_no_error(elf_file_open(libc_path(), &libc));

	AUTO(cfi) *cfi = cfi_open(libc);
	g_autoptr(GArray) calls = find_calls(libc, 500);

	for (guint i = 0; i < calls->len; i++) {
		const uint64_t pc = g_array_index(calls, uint64_t, i);
		const struct unwind_rule truth = cfi_rule(cfi, pc - 1);

		compare_rules(truth, rule_by_epilogue(libc, pc), &epilogues);
		compare_rules(truth, rule_by_prologue(libc, pc), &prologues);
	}
	assert_in_range(epilogues.agreed, calls->len * 3 / 4, calls->len);
	assert_in_range(epilogues.differed, 0, epilogues.agreed / 500);
	assert_in_range(prologues.agreed, calls->len / 3, calls->len);
	assert_in_range(prologues.differed, 0, prologues.agreed / 500);
}

#ifdef __x86_64__
#define ENDLESS_FUNCTION(name, prologue)                                                         \
	__asm__(".pushsection .text; .type " #name ", @function; " #name ": " prologue           \
		"; call *%rax; in_" #name ": ud2; .size " #name ", . - " #name "; .popsection"); \
	extern const char in_##name[]

ENDLESS_FUNCTION(fixed_frame, "push %rbp; push %rax; push %rax");
ENDLESS_FUNCTION(pushing_loop, "push %rbp; 1: push %rax; push %rax; dec %ecx; jnz 1b");
ENDLESS_FUNCTION(linked_frame, "push %rbp; mov %rsp, %rbp; push %rax; push %rax");

static struct unwind_rule own_rule_by_prologue(const char *pc)
{
	AUTO(elf_file) *self = NULL;
	struct link_map *module;
	Dl_info info;

	assert_no_error(elf_file_open("/proc/self/exe", &self));
	assert_true(dladdr1(pc, &info, (void **)&module, RTLD_DL_LINKMAP));
	return rule_by_prologue(self, (uint64_t)pc - module->l_addr);
}

static void a_prologue_counts_only_if_nothing_is_surer(G_GNUC_UNUSED void **state)
{
	assert_int_equal(own_rule_by_prologue(in_fixed_frame).cfa_offset, 32);
	assert_int_equal(own_rule_by_prologue(in_pushing_loop).kind, RULE_NONE);
	assert_int_equal(own_rule_by_prologue(in_linked_frame).kind, RULE_NONE);
}
#endif

static void corrupt_or_shrinking_cfi_does_no_harm(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autofree char *path = NULL, *bytes = NULL;
	AUTO_CLOSE int fd = g_file_open_tmp(NULL, &path, NULL);
	AUTO(elf_file) *libc = NULL;
	Elf64_Shdr frames;
	unsigned plain = 0;
	size_t size;

	assert_true(g_file_get_contents(libc_path(), &bytes, &size, NULL));
	assert_int_equal(write(fd, bytes, size), size);
	assert_no_error(elf_file_open(path, &libc));
	g_unlink(path);
	assert_true(elf_file_section(libc, ".eh_frame", &frames));

	AUTO(cfi) *cfi = cfi_open(libc);
	g_autoptr(GArray) calls = find_calls(libc, 200);

	for (unsigned round = 0; round < 6; round++) {
		/* The index lies just before the section. */
		for (unsigned i = 0; i < 2000; i++)
			bytes[frames.sh_offset + g_rand_int_range(random, -9999, frames.sh_size)] =
				(char)g_rand_int(random);
		assert_int_equal(pwrite(fd, bytes, size, 0), size);
		assert_int_equal(ftruncate(fd, round == 5 ? frames.sh_offset + 100 : size), 0);
		for (guint i = 0; i < calls->len; i++)
			plain += cfi_rule(cfi, g_array_index(calls, uint64_t, i) - 1).kind ==
				 RULE_PLAIN;
	}
	assert_true(plain > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_realigned_frame),
		cmocka_unit_test(a_thread),
		cmocka_unit_test(signals_at_any_instruction),
		cmocka_unit_test(a_short_copy_is_incomplete_and_top_is_enough),
		cmocka_unit_test(an_unreadable_or_random_stack_is_incomplete),
		cmocka_unit_test(rules_from_instructions_agree_with_cfi),
#ifdef __x86_64__
		cmocka_unit_test(a_prologue_counts_only_if_nothing_is_surer),
#endif
		cmocka_unit_test(corrupt_or_shrinking_cfi_does_no_harm),
	};

	return cmocka_run_group_tests(tests, open_own_process, close_own_process);
}
