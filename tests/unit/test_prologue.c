/* Where a function's probe goes, for both architectures. */
#include "unit.h"

#include "engine/bpf/probes/placement_prologue.h"

#define ENTRY 0x10000
#define STEPPED (-1) /* at the entry, for want of anything better */
#define REFUSED (-2)

#define MALLOC .action = CALL_ALLOCATE, .size_arg = 1
#define CALLOC .action = CALL_ALLOCATE, .count_arg = 1, .size_arg = 2
#define REALLOC .action = CALL_REALLOCATE, .pointer_arg = 1, .size_arg = 2
#define FREE .action = CALL_FREE, .pointer_arg = 1
#define MMAP .action = CALL_MMAP, .pointer_arg = 1, .size_arg = 2

struct example {
	const char *name;
	const char *code; /* as objdump shows it: bytes for x86-64, words for arm64 */
	struct call_shape shape;
	int offset;
	struct call_shape moved; /* if the arguments are elsewhere at the site */
};

static const struct example x86_64_real[] = {
	{ "glibc malloc", "4154 55 53 4889fb c3", { MALLOC }, 0, { 0 } },
	{ "glibc free", "4885ff 0f84bf000000 55 c3", { FREE }, 9, { 0 } },
	{ "glibc free with CET", "f30f1efa 4885ff 0f84bf000000 55 c3", { FREE }, 13, { 0 } },
	{ "glibc malloc with CET", "f30f1efa 4154 55 53 c3", { MALLOC }, 4, { 0 } },
	{ "glibc memalign", "803d5107140000 7407 e932f6ffff", { MALLOC }, 7, { 0 } },
	{ "glibc posix_memalign", "803de1fa130000 4154 4989d4 55", { MALLOC }, 7, { 0 } },
	{ "glibc reallocarray", "4889f0 48f7e2 4889c6 7005", { REALLOC }, STEPPED, { 0 } },
	{ "glibc munmap", "b80b000000 0f05 483d01f0ffff 7301", { MMAP }, STEPPED, { 0 } },
	{ "musl malloc", "e96b190000", { MALLOC }, 0, { 0 } },
	{ "tcmalloc malloc", "488b0559ab0000 4885c0 7575", { MALLOC }, 10, { 0 } },
	{ "mimalloc malloc",
	  "488b0549b40000 4889fe 64488b38 4881fe00040000 7729",
	  { MALLOC },
	  21,
	  { .action = CALL_ALLOCATE, .size_arg = 2 } },
	{ "mimalloc realloc",
	  "488b0549a90000 4889f2 4889fe 64488b00 4889c7 e9f74effff",
	  { REALLOC },
	  20,
	  { .action = CALL_REALLOCATE, .pointer_arg = 2, .size_arg = 3 } },
	{ "mimalloc calloc",
	  "488b15c9ad0000 4889f8 64488b3a 4883f801 7408",
	  { CALLOC },
	  STEPPED,
	  { 0 } },
	{ 0 },
};

static const struct example x86_64_traps[] = {
	{ "sub rsp before the push", "4883ec08 53", { MALLOC }, STEPPED, { 0 } },
	{ "lea into rsp", "488d6424f8 53", { MALLOC }, STEPPED, { 0 } },
	{ "a stepped push before an emulated one", "6a01 53", { MALLOC }, STEPPED, { 0 } },
	{ "a push with a redundant prefix", "4855 53", { MALLOC }, STEPPED, { 0 } },
	{ "the size is rounded", "4883c70f 53", { MALLOC }, STEPPED, { 0 } },
	{ "the size is cut to 32 bits", "89ff 53", { MALLOC }, STEPPED, { 0 } },
	{ "its low byte is overwritten", "40b701 53", { MALLOC }, STEPPED, { 0 } },
	{ "only half of it is copied", "89fe 31ff 53", { MALLOC }, STEPPED, { 0 } },
	{ "its copy is changed", "4889fe 31ff 4883c601 53", { MALLOC }, STEPPED, { 0 } },
	{ "ch, which is part of a copy", "4889f9 31ff b501 53", { MALLOC }, STEPPED, { 0 } },
	{ "an exchange", "4887f7 53", { MALLOC }, STEPPED, { 0 } },
	{ "the block is handed on first", "48893d00100000 53", { FREE }, STEPPED, { 0 } },
	{ "mmap loses its flags", "31c9 53", { MMAP }, STEPPED, { 0 } },
	{ "the site is a loop's head", "4885ff 7405 48ffcf ebf9 c3", { MALLOC }, STEPPED, { 0 } },
	{ "a loop's head before the site", "31c0 4885ff 75fb c3", { MALLOC }, STEPPED, { 0 } },
	{ "an unknown byte may hide a loop", "4885ff 7401 06 c3", { FREE }, STEPPED, { 0 } },
	{ "a branch on what is not NULL", "4885ff 7501 53 c3", { FREE }, 3, { 0 } },
	{ "a test of another register", "4885f6 7401 53 c3", { FREE }, 3, { 0 } },
	{ "a test of half the pointer", "85ff 7401 53 c3", { FREE }, 2, { 0 } },
	{ "a test against a mask", "4885f7 7401 53 c3", { FREE }, 3, { 0 } },
	{ "flags that change after the test", "4885ff 4839f0 7401 53 c3", { FREE }, 6, { 0 } },
	{ "rsp moves after the test", "4885ff 7405 4883ec08 53 c3", { FREE }, 3, { 0 } },
	{ "realloc of NULL allocates", "4885ff 7401 53 c3", { REALLOC }, 3, { 0 } },
	{ "an indirect jump", "ffe0 53", { MALLOC }, STEPPED, { 0 } },
	{ "jrcxz, which is not emulated", "e301 53 c3", { MALLOC }, STEPPED, { 0 } },
	{ "an early return", "31c0 c3 53", { MALLOC }, STEPPED, { 0 } },
	{ "a lock prefix", "f0ff0500100000 53", { MALLOC }, REFUSED, { 0 } },
	{ "a branch hint", "3e7401 53 c3", { MALLOC }, REFUSED, { 0 } },
	{ "a refused nop before a push", "2e0f1f00 53", { MALLOC }, 4, { 0 } },
	{ "half an instruction", "4885", { MALLOC }, REFUSED, { 0 } },
	{ 0 },
};

static const struct example arm64_real[] = {
	{ "glibc malloc", "a9bc7bfd 910003fd b4000880", { MALLOC }, STEPPED, { 0 } },
	{ "glibc free", "b4000880 a9bc7bfd 910003fd", { FREE }, 0, { 0 } },
	{ "glibc free with BTI", "d503245f b4000880 d503233f a9bc7bfd", { FREE }, 4, { 0 } },
	{ "a branch after that on NULL", "b4000040 54000021 d65f03c0", { FREE }, 4, { 0 } },
	{ "glibc mmap", "f2402cbf 54000121 93407c42", { MMAP }, 4, { 0 } },
	{ "a thread pointer, then adrp", "d53bd042 90000001 d65f03c0", { MALLOC }, 4, { 0 } },
	{ "a size that moves",
	  "aa0003e1 d2800020 54000048",
	  { MALLOC },
	  8,
	  { .action = CALL_ALLOCATE, .size_arg = 2 } },
	{ "an atomic that capstone lacks", "f100401f 54000048 f8e10002", { MALLOC }, 4, { 0 } },
	{ 0 },
};

static const struct example arm64_traps[] = {
	{ "a signed return address", "d503233f b4000080", { FREE }, STEPPED, { 0 } },
	{ "x30 is overwritten", "aa0103fe b4000080", { FREE }, STEPPED, { 0 } },
	{ "sp moves", "d10043ff b4000080", { FREE }, STEPPED, { 0 } },
	{ "a load moves the pointer", "f8408402 b4000080", { FREE }, STEPPED, { 0 } },
	{ "a store", "f900001f b4000080", { FREE }, STEPPED, { 0 } },
	{ "only half the size is copied",
	  "2a0003e1 d2800020 54000048",
	  { MALLOC },
	  STEPPED,
	  { 0 } },
	{ "the size moves out of reach", "aa0003e9 d2800020 54000048", { MALLOC }, STEPPED, { 0 } },
	{ "the site is a loop's head", "f100401f 90000001 54ffffe8", { MALLOC }, STEPPED, { 0 } },
	{ "a branch on half the pointer", "34000040 54000021 d65f03c0", { FREE }, 0, { 0 } },
	{ "a literal load", "58000082 a9bc7bfd", { MALLOC }, REFUSED, { 0 } },
	{ "an authenticated return", "d65f0bff", { MALLOC }, REFUSED, { 0 } },
	{ 0 },
};

static struct machine_code parse(unsigned machine, const char *text, GByteArray *bytes)
{
	g_auto(GStrv) words = g_strsplit(text, " ", -1);

	for (char **word = words; *word; word++) {
		const size_t size = strlen(*word) / 2;

		for (size_t i = 0; i < size; i++) {
			const char *digits = *word + 2 * (machine == EM_X86_64 ? i : size - 1 - i);
			const uint8_t byte = g_ascii_xdigit_value(digits[0]) * 16 +
					     g_ascii_xdigit_value(digits[1]);

			g_byte_array_append(bytes, &byte, 1);
		}
	}
	return (struct machine_code){ bytes->data, bytes->len, ENTRY };
}

static void check(unsigned machine, const struct example *examples)
{
	AUTO(disassembler) *disassembler = disassembler_new(machine, NULL);

	for (const struct example *example = examples; example->name; example++) {
		g_autoptr(GByteArray) bytes = g_byte_array_new();
		const struct machine_code code = parse(machine, example->code, bytes);
		const struct call_shape *shape =
			example->moved.action ? &example->moved : &example->shape;
		struct prologue_site site;
		int offset = REFUSED;

		if (prologue_choose_site(disassembler, code, example->shape, &site)) {
			offset = site.instruction.address - ENTRY;
			if (!offset && site.instruction.treatment == TREATMENT_STEPPED)
				offset = STEPPED;
			assert_memory_equal(&site.shape, shape, sizeof(*shape));
		}
		if (offset != example->offset)
			fail_msg("%s: %d instead of %d", example->name, offset, example->offset);
	}
}

static void real_prologues(G_GNUC_UNUSED void **state)
{
	check(EM_X86_64, x86_64_real);
	check(EM_AARCH64, arm64_real);
}

static void prologues_where_moving_is_wrong(G_GNUC_UNUSED void **state)
{
	check(EM_X86_64, x86_64_traps);
	check(EM_AARCH64, arm64_traps);
}

static uint64_t slot_of(unsigned machine, const char *text)
{
	AUTO(disassembler) *disassembler = disassembler_new(machine, NULL);
	g_autoptr(GByteArray) bytes = g_byte_array_new();

	return stub_jump_slot(disassembler, parse(machine, text, bytes));
}

static void linkage_stubs(G_GNUC_UNUSED void **state)
{
	assert_int_equal(slot_of(EM_X86_64, "ff2500100000"), ENTRY + 6 + 0x1000);
	assert_int_equal(slot_of(EM_X86_64, "f30f1efa f2ff2500f0ffff"), ENTRY + 11 - 0x1000);
	assert_int_equal(slot_of(EM_X86_64, "ff1500100000"), 0);
	assert_int_equal(slot_of(EM_X86_64, "ff250010"), 0);
	assert_int_equal(slot_of(EM_AARCH64, "b0000110 f9400e11 91006210"), ENTRY + 0x21018);
	assert_int_equal(slot_of(EM_AARCH64, "d503245f f0fffff0 f9400e11"), ENTRY - 0x1000 + 0x18);
	assert_int_equal(slot_of(EM_AARCH64, "90000001 f9400e11 91006210"), 0);
}

static void random_bytes_give_a_site_within_them(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (int i = 0; i < 2; i++) {
		AUTO(disassembler) *disassembler =
			disassembler_new(i ? EM_X86_64 : EM_AARCH64, NULL);

		for (int round = 0; round < 20000; round++) {
			const size_t size = g_rand_int_range(random, 1, 40);
			g_autofree uint8_t *bytes = g_malloc(size);
			const struct machine_code code = { bytes, size, ENTRY };
			struct prologue_site site;

			for (size_t at = 0; at < size; at++)
				bytes[at] = g_rand_int(random);
			stub_jump_slot(disassembler, code);
			if (prologue_choose_site(disassembler, code, (struct call_shape){ REALLOC },
						 &site))
				assert_in_range(site.instruction.address, ENTRY, ENTRY + size - 1);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(real_prologues),
		cmocka_unit_test(prologues_where_moving_is_wrong),
		cmocka_unit_test(linkage_stubs),
		cmocka_unit_test(random_bytes_give_a_site_within_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
