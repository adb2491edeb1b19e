#include "engine/preload/exec_audit/audit.h"

#include "heap/sink.h"

#include <sys/wait.h>

struct exec_audit {
	struct profile *profile;
	GHashTable *balances;	 /* by pid: times known, less times reaped */
	GHashTable *unexplained; /* by pid: each struct process whose status is unknown */
	GPtrArray *suspects;	 /* struct process */
	uint64_t killed_shells;	 /* each explains one process without a status */
};

struct exec_audit *audit_new(struct profile *profile)
{
	struct exec_audit *audit = g_new(struct exec_audit, 1);

	*audit = (struct exec_audit){ .profile = profile,
				      .balances = g_hash_table_new(NULL, NULL),
				      .unexplained = g_hash_table_new(NULL, NULL),
				      .suspects = g_ptr_array_new() };
	return audit;
}

void audit_free(struct exec_audit *audit)
{
	g_hash_table_unref(audit->balances);
	g_hash_table_unref(audit->unexplained);
	g_ptr_array_unref(audit->suspects);
	g_free(audit);
}

static int balance_of(const struct exec_audit *audit, pid_t pid)
{
	return GPOINTER_TO_INT(g_hash_table_lookup(audit->balances, GINT_TO_POINTER(pid)));
}

static void set_balance(struct exec_audit *audit, pid_t pid, int balance)
{
	if (balance)
		g_hash_table_insert(audit->balances, GINT_TO_POINTER(pid),
				    GINT_TO_POINTER(balance));
	else
		g_hash_table_remove(audit->balances, GINT_TO_POINTER(pid));
}

void audit_add_known(struct exec_audit *audit, pid_t pid)
{
	set_balance(audit, pid, balance_of(audit, pid) + 1);
	g_hash_table_remove(audit->unexplained, GINT_TO_POINTER(pid));
}

void audit_add_reaped(struct exec_audit *audit, pid_t pid, int wait_status)
{
	/* A child that libc started may have been killed before it could join. */
	if (balance_of(audit, pid) > 0 || !WIFSIGNALED(wait_status))
		set_balance(audit, pid, balance_of(audit, pid) - 1);
}

void audit_await_ending(struct exec_audit *audit, struct process *process)
{
	g_hash_table_insert(audit->unexplained, GINT_TO_POINTER(process->pid), process);
}

void audit_learn_ending(struct exec_audit *audit, pid_t pid, int wait_status)
{
	void *process;

	if (!pid)
		audit->killed_shells += WIFSIGNALED(wait_status);
	else if (g_hash_table_steal_extended(audit->unexplained, GINT_TO_POINTER(pid), NULL,
					     &process))
		process_set_ending(process, wait_status);
}

void audit_add_suspect(struct exec_audit *audit, const struct process *process)
{
	g_ptr_array_add(audit->suspects, (void *)process);
}

void audit_count_missed(struct exec_audit *audit, const char *name, enum notice_kind cause)
{
	sink_count_loss(audit->profile, LOSS_NOT_FOLLOWED, 1);
	notice_add(audit->profile, cause, name, 0);
}

static gboolean count_unknown_children(G_GNUC_UNUSED void *pid, void *balance, void *audit)
{
	for (int i = GPOINTER_TO_INT(balance); i < 0; i++)
		audit_count_missed(audit, "", NOTICE_UNHEARD_CHILDREN);
	return GPOINTER_TO_INT(balance) < 0;
}

void audit_judge(struct exec_audit *audit)
{
	g_hash_table_foreach_remove(audit->balances, count_unknown_children, audit);
	for (guint i = 0; i < audit->suspects->len; i++) {
		const struct process *process = audit->suspects->pdata[i];

		if (process->ending == ENDING_GONE && audit->killed_shells)
			audit->killed_shells--;
		else if (process->ending == ENDING_GONE || process->ending == ENDING_EXITED)
			audit_count_missed(audit, process->name, NOTICE_ENDED_WITHOUT_LIBC);
	}
	g_ptr_array_set_size(audit->suspects, 0);
}
