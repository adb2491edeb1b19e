/* A command is one file that ends in COMMAND(...). Its tables drive parsing and help. */
#pragma once

#include <stddef.h>
#include <stdio.h>

#include "base/error.h"

enum option_type {
	OPTION_FLAG,	 /* bool */
	OPTION_TEXT,	 /* const char *; "" if an optional value is left out */
	OPTION_LIST,	 /* GPtrArray * of const char *, NULL until the option is given */
	OPTION_COUNT,	 /* uint64_t */
	OPTION_SIZE,	 /* uint64_t, bytes */
	OPTION_DURATION, /* uint64_t, ns */
	OPTION_CHOICE,	 /* an enum: the position of the word in value_name, as in "all|none" */
	OPTION_CUSTOM,	 /* whatever parse() stores */
};

struct option_spec {
	const char *name; /* NULL ends a table */
	char letter;
	enum option_type type;
	size_t offset; /* of its field, from the start of the group's struct */
	const char *value_name;
	const char *help;
	bool value_is_optional;
	bool must_be_positive;
	struct error *(*parse)(const char *text, void *field);
};

/* The row of --format, for an int field. The first of the names is the default. */
#define FORMAT_OPTION(field_offset, names, text)                                  \
	{                                                                         \
		"format", 'f', OPTION_CHOICE, field_offset, names, .help = (text) \
	}

/* Options that fill one struct within a command's settings, so that commands can share them. */
struct option_group {
	const struct option_spec *specs;
	size_t offset;
};

#define MAX_OPTION_GROUPS 4
#define ANY_NUMBER (-1)

/* What the user wants to know. The overview lists the commands under these, in this order. */
enum question {
	QUESTION_SIZE,
	QUESTION_GROWTH,
	QUESTION_PROGRAM,
	QUESTION_PROFILE,
	QUESTION_CHANGE,
	QUESTION_TROUBLE,
	QUESTION_OTHER,
};

struct command {
	const char *name;
	enum question question;
	int rank;	      /* position among the commands of its question */
	const char *operands; /* as in the usage line */
	const char *summary;
	const char *description; /* one paragraph, which is wrapped anew */
	const char *examples;	 /* one command on each line */
	int min_operands;
	int max_operands;
	bool options_end_at_operand;
	int usage_status;   /* 2 if left out */
	int failure_status; /* 1 if left out */
	struct option_group groups[MAX_OPTION_GROUPS];
	void *settings; /* holds the defaults until the options are parsed into it */
	/* operands ends with NULL. *status starts as 0; left so, an error gets one of the above. */
	struct error *(*run)(char **operands, int *status);
};

#define COMMAND(...)                                                \
	static const struct command this_command = { __VA_ARGS__ }; \
	static const struct command *const command_entry            \
		__attribute__((used, section("heaptap_commands"))) = &this_command

/* Every command, by question and rank. The caller frees the array. */
GPtrArray *commands_list(void);

/* Fills the command's settings. *operands is NULL if help was asked for. */
struct error *options_parse(const struct command *command, int argc, char **argv, char ***operands);

void help_print_overview(FILE *out);
void help_print_command(const struct command *command, FILE *out);
