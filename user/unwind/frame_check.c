#include "unwind/frame_check.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <glib.h>

enum {
	MAX_CIE_BYTES = 1024,
	MAX_REGISTER = 255,
	MAX_REMEMBERED_STATES = 64,
	OPCODE_MASK = 0xc0, /* of the three that have an operand in their low bits */
};

/* r is a register, n another LEB128, b a block after its length, a an address, a digit a size. */
static const char *const operands_of[] = {
	[DW_CFA_nop] = "",
	[DW_CFA_set_loc] = "a",
	[DW_CFA_advance_loc1] = "1",
	[DW_CFA_advance_loc2] = "2",
	[DW_CFA_advance_loc4] = "4",
	[DW_CFA_offset_extended] = "rn",
	[DW_CFA_restore_extended] = "r",
	[DW_CFA_undefined] = "r",
	[DW_CFA_same_value] = "r",
	[DW_CFA_register] = "rn",
	[DW_CFA_remember_state] = "",
	[DW_CFA_restore_state] = "",
	[DW_CFA_def_cfa] = "nn",
	[DW_CFA_def_cfa_register] = "n",
	[DW_CFA_def_cfa_offset] = "n",
	[DW_CFA_def_cfa_expression] = "b",
	[DW_CFA_expression] = "rb",
	[DW_CFA_offset_extended_sf] = "rn",
	[DW_CFA_def_cfa_sf] = "nn",
	[DW_CFA_def_cfa_offset_sf] = "n",
	[DW_CFA_val_offset] = "rn",
	[DW_CFA_val_offset_sf] = "rn",
	[DW_CFA_val_expression] = "rb",
	[DW_CFA_MIPS_advance_loc8] = "8",
	[DW_CFA_GNU_window_save] = "",
	[DW_CFA_GNU_args_size] = "n",
	[DW_CFA_GNU_negative_offset_extended] = "rn",
};

struct cfi_reader {
	const uint8_t *at, *end;
	unsigned address_bytes;
};

static bool skip(struct cfi_reader *reader, uint64_t bytes)
{
	if (bytes > (uint64_t)(reader->end - reader->at))
		return false;
	reader->at += bytes;
	return true;
}

static bool read_number(struct cfi_reader *reader, uint64_t *number)
{
	*number = 0;
	for (unsigned shift = 0; shift < 64 && skip(reader, 1); shift += 7) {
		*number |= (uint64_t)(reader->at[-1] & 0x7f) << shift;
		if (reader->at[-1] < 0x80)
			return true;
	}
	return false;
}

static bool skip_operand(struct cfi_reader *reader, char kind)
{
	uint64_t number;

	if (kind == 'a' || g_ascii_isdigit(kind))
		return skip(reader, kind == 'a' ? reader->address_bytes : (unsigned)(kind - '0'));
	if (!read_number(reader, &number))
		return false;
	return kind == 'b' ? skip(reader, number) : kind != 'r' || number <= MAX_REGISTER;
}

static bool skip_operands(struct cfi_reader *reader, const char *kinds)
{
	while (*kinds && skip_operand(reader, *kinds))
		kinds++;
	return !*kinds;
}

static bool instructions_are_modest(struct cfi_reader reader)
{
	for (unsigned remembered = 0; skip(&reader, 1);) {
		const uint8_t opcode = reader.at[-1];
		const char *kinds = opcode < G_N_ELEMENTS(operands_of) ? operands_of[opcode] : NULL;

		if (opcode & OPCODE_MASK)
			kinds = (opcode & OPCODE_MASK) == DW_CFA_offset ? "n" : "";
		/* libdw stops at such an instruction too. */
		if (!kinds)
			return true;
		remembered += opcode == DW_CFA_remember_state;
		remembered -= opcode == DW_CFA_restore_state && remembered;
		if (remembered > MAX_REMEMBERED_STATES || !skip_operands(&reader, kinds))
			return false;
	}
	return true;
}

/* 0 for an encoding whose size varies. */
static unsigned encoded_bytes(uint8_t encoding)
{
	static const uint8_t sizes[8] = {
		[DW_EH_PE_absptr] = 8,
		[DW_EH_PE_udata2] = 2,
		[DW_EH_PE_udata4] = 4,
		[DW_EH_PE_udata8] = 8,
	};

	return (encoding & 0x70) < DW_EH_PE_aligned ? sizes[encoding & 7] : 0;
}

/* The size of the addresses in a CIE's FDEs, or 0. */
static unsigned address_bytes_of(const Dwarf_CIE *cie)
{
	struct cfi_reader data = { .at = cie->augmentation_data, .end = cie->initial_instructions };
	unsigned bytes = encoded_bytes(DW_EH_PE_absptr);

	if (*cie->augmentation != 'z')
		return strspn(cie->augmentation, "S") == strlen(cie->augmentation) ? bytes : 0;
	for (const char *letter = cie->augmentation + 1; *letter; letter++) {
		/* L, P and R each have an encoding, and P also has a value in that encoding. */
		if (!strchr("LRP", *letter))
			continue;
		if (!skip(&data, 1))
			return 0;

		const unsigned size = encoded_bytes(data.at[-1]);

		if (*letter == 'R')
			bytes = size;
		if (*letter == 'P' && !(size && skip(&data, size)))
			return 0;
	}
	return bytes;
}

struct cfi_section {
	const unsigned char *identity;
	Elf_Data *data;
	bool is_eh_frame;
};

static int read_entry(const struct cfi_section *section, Dwarf_Off offset, Dwarf_Off *next,
		      Dwarf_CFI_Entry *entry)
{
	return dwarf_next_cfi(section->identity, section->data, section->is_eh_frame, offset, next,
			      entry);
}

static bool function_is_modest(const struct cfi_section *section, const Dwarf_FDE *fde)
{
	Dwarf_CFI_Entry common;
	Dwarf_Off end;

	if (read_entry(section, fde->CIE_pointer, &end, &common) || !dwarf_cfi_cie_p(&common) ||
	    end - fde->CIE_pointer > MAX_CIE_BYTES)
		return false;

	const Dwarf_CIE *cie = &common.cie;
	struct cfi_reader own = { fde->start, fde->end, address_bytes_of(cie) };
	const struct cfi_reader initial = { cie->initial_instructions,
					    cie->initial_instructions_end, own.address_bytes };

	return own.address_bytes && skip_operands(&own, *cie->augmentation == 'z' ? "aab" : "aa") &&
	       instructions_are_modest(initial) && instructions_are_modest(own);
}

static Elf_Data *contents_of(Elf *image)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(image, section));)
		if (elf64_getshdr(section)->sh_type == SHT_PROGBITS)
			return elf_rawdata(section, NULL);
	return NULL;
}

bool frames_are_modest(Elf *image, bool is_eh_frame)
{
	const struct cfi_section section = { (const unsigned char *)elf_getident(image, NULL),
					     contents_of(image), is_eh_frame };

	for (Dwarf_Off offset = 0, next = 0; section.data; offset = next) {
		Dwarf_CFI_Entry entry;
		const int result = read_entry(&section, offset, &next, &entry);

		/* Like libdw, goes on past an entry that it cannot read, if it has a length. */
		if (result > 0 || next == offset)
			return true;
		if (next - offset > MAX_FRAME_ENTRY_BYTES ||
		    (!result && !dwarf_cfi_cie_p(&entry) &&
		     !function_is_modest(&section, &entry.fde)))
			return false;
	}
	return false;
}
