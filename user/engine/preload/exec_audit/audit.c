#include "engine/preload/exec_audit/audit.h"

#include <sys/wait.h>

struct roll {
	struct profile *profile;
	GHashTable *balances;	 /* pid to the times that it was entered, less those reaped */
	GHashTable *unexplained; /* pid to the struct process that ended, we don't know how */
	GPtrArray *doubted;	 /* struct process */
	uint64_t killed_shells;	 /* each stands for one of the unexplained */
};

struct roll *roll_new(struct profile *profile)
{
	struct roll *roll = g_new(struct roll, 1);

	*roll = (struct roll){ .profile = profile,
			       .balances = g_hash_table_new(NULL, NULL),
			       .unexplained = g_hash_table_new(NULL, NULL),
			       .doubted = g_ptr_array_new() };
	return roll;
}

void roll_free(struct roll *roll)
{
	g_hash_table_unref(roll->balances);
	g_hash_table_unref(roll->unexplained);
	g_ptr_array_unref(roll->doubted);
	g_free(roll);
}

static int balance_of(const struct roll *roll, pid_t pid)
{
	return GPOINTER_TO_INT(g_hash_table_lookup(roll->balances, GINT_TO_POINTER(pid)));
}

static void set_balance(struct roll *roll, pid_t pid, int balance)
{
	if (balance)
		g_hash_table_insert(roll->balances, GINT_TO_POINTER(pid), GINT_TO_POINTER(balance));
	else
		g_hash_table_remove(roll->balances, GINT_TO_POINTER(pid));
}

void roll_enter(struct roll *roll, pid_t pid)
{
	set_balance(roll, pid, balance_of(roll, pid) + 1);
	g_hash_table_remove(roll->unexplained, GINT_TO_POINTER(pid));
}

void roll_reaped(struct roll *roll, pid_t pid, int wait_status)
{
	/* One that libc started may well have been killed before it could say hello. */
	if (balance_of(roll, pid) > 0 || !WIFSIGNALED(wait_status))
		set_balance(roll, pid, balance_of(roll, pid) - 1);
}

void roll_await_ending(struct roll *roll, struct process *process)
{
	g_hash_table_insert(roll->unexplained, GINT_TO_POINTER(process->pid), process);
}

void roll_learn_ending(struct roll *roll, pid_t pid, int wait_status)
{
	void *process;

	if (!pid)
		roll->killed_shells += WIFSIGNALED(wait_status);
	else if (g_hash_table_steal_extended(roll->unexplained, GINT_TO_POINTER(pid), NULL,
					     &process))
		process_set_ending(process, wait_status);
}

void roll_doubt(struct roll *roll, const struct process *process)
{
	g_ptr_array_add(roll->doubted, (void *)process);
}

void roll_miss(struct roll *roll, const char *name, const char *deed)
{
	roll->profile->losses[LOSS_NOT_FOLLOWED]++;
	profile_notice(roll->profile, "%s %s without libc; only --engine bpf follows those.", name,
		       deed);
}

static gboolean miss_strangers(G_GNUC_UNUSED void *pid, void *balance, void *roll)
{
	for (int i = GPOINTER_TO_INT(balance); i < 0; i++)
		roll_miss(roll, "Some children", "ended unheard, so they may be programs started");
	return GPOINTER_TO_INT(balance) < 0;
}

void roll_call(struct roll *roll)
{
	g_hash_table_foreach_remove(roll->balances, miss_strangers, roll);
	for (guint i = 0; i < roll->doubted->len; i++) {
		const struct process *process = roll->doubted->pdata[i];

		if (process->ending == ENDING_GONE && roll->killed_shells)
			roll->killed_shells--;
		else if (process->ending == ENDING_GONE || process->ending == ENDING_EXITED)
			roll_miss(roll, process->name,
				  "did not end through exit(), so it may have run other programs");
	}
	g_ptr_array_set_size(roll->doubted, 0);
}
