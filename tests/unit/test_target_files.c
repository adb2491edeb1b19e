#include "unit.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "target/files.h"

enum {
	NOBODY = 65534
};

struct jail {
	char *folder;
	pid_t pid;
	struct target_root *root;
};

static void put(const char *path, mode_t mode)
{
	assert_true(g_file_set_contents(path, "text", -1, NULL));
	assert_int_equal(chmod(path, mode), 0);
}

/* A process that has dropped its privileges inside a root of its own. */
static int build_jail(void **state)
{
	static struct jail jail;

	*state = geteuid() ? NULL : &jail;
	if (!*state)
		return 0;
	jail.folder = g_dir_make_tmp("jail-XXXXXX", NULL);
	assert_int_equal(chdir(jail.folder), 0);
	assert_int_equal(g_mkdir("root", 0755), 0);
	put("outside", 0644);
	put("root/public", 0644);
	put("root/secret", 0640);
	assert_int_equal(mkfifo("root/fifo", 0666), 0);
	assert_int_equal(symlink("../outside", "root/escape"), 0);
	assert_int_equal(symlink("/public", "root/absolute"), 0);
	jail.pid = fork();
	if (!jail.pid)
		_exit(chroot("root") || setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY) ||
		      raise(SIGSTOP));
	waitpid(jail.pid, NULL, WUNTRACED);
	assert_no_error(target_root_open(jail.pid, &jail.root));
	return 0;
}

static int clear_jail(void **state)
{
	static const char *const paths[] = { "outside",	  "root/public", "root/secret",
					     "root/fifo", "root/escape", "root/absolute",
					     "root" };
	struct jail *jail = *state;

	if (!jail)
		return 0;
	target_root_unref(jail->root);
	kill(jail->pid, SIGKILL);
	waitpid(jail->pid, NULL, 0);
	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
		g_remove(paths[i]);
	g_rmdir(jail->folder);
	g_free(jail->folder);
	return 0;
}

static int failure_of(const struct jail *jail, const char *path)
{
	AUTO_CLOSE int fd = target_open(jail->root, path);

	return fd < 0 ? errno : 0;
}

static void only_what_the_target_can_read_is_opened(void **state)
{
	const struct jail *jail = *state;

	if (!jail) {
		print_message("chroot needs root\n");
		skip();
		return;
	}
	assert_int_equal(failure_of(jail, "/public"), 0);
	assert_int_equal(failure_of(jail, "/absolute"), 0);
	assert_int_equal(failure_of(jail, "/secret"), EACCES);
	assert_int_equal(failure_of(jail, "/escape"), ENOENT);
	assert_int_equal(failure_of(jail, "/../outside"), ENOENT);
	assert_int_equal(failure_of(jail, "/fifo"), EINVAL);
	assert_int_equal(failure_of(jail, "/"), EINVAL);
	/* Our own rights are back. */
	assert_int_equal(g_access("root/secret", R_OK), 0);
	put("root/secret", 0600);
}

static void set_capability(unsigned capability, bool is_effective)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	assert_int_equal(syscall(SYS_capget, &header, sets), 0);
	sets[0].effective &= ~(1U << capability);
	sets[0].effective |= (unsigned)is_effective << capability;
	assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

static void nothing_is_opened_if_our_rights_cannot_be_dropped(void **state)
{
	static const unsigned needed[] = { CAP_SETUID, CAP_SETGID };
	const struct jail *jail = *state;

	if (!jail) {
		print_message("chroot needs root\n");
		skip();
		return;
	}
	for (size_t i = 0; i < G_N_ELEMENTS(needed); i++) {
		set_capability(needed[i], false);

		const int cause = failure_of(jail, "/secret");

		set_capability(needed[i], true);
		assert_int_equal(cause, EACCES);
	}
}

static void a_line_of_maps_is_parsed(void **state)
{
	char line[] = "7f00-8000 r-xs 00026000 fe:01 1234      /lib/a b.so (deleted)\n";
	char heading[] = "Rss:   4 kB";
	struct mapping mapping;

	(void)state;
	assert_true(mapping_parse(line, &mapping));
	assert_int_equal(mapping.end, 0x8000);
	assert_int_equal(mapping.offset, 0x26000);
	assert_int_equal(mapping.inode, 1234);
	assert_true(mapping.executable && mapping.shared && !mapping.writable);
	assert_string_equal(mapping.name, "/lib/a b.so");
	assert_false(mapping_parse(heading, &mapping));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(only_what_the_target_can_read_is_opened, build_jail,
						clear_jail),
		cmocka_unit_test_setup_teardown(nothing_is_opened_if_our_rights_cannot_be_dropped,
						build_jail, clear_jail),
		cmocka_unit_test(a_line_of_maps_is_parsed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
