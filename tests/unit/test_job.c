#include <pty.h>
#include <unistd.h>

#include "base/job.h"
#include "unit.h"

struct screen {
	int fd;
	char text[256];
};

/* A step that lasts until the user has been told of it. */
static void read_screen(void *context)
{
	struct screen *screen = context;
	size_t length = 0;

	job_set_progress(1, 4);
	for (ssize_t got = 1; got > 0 && !strchr(screen->text, '%'); length += got)
		got = read(screen->fd, screen->text + length, sizeof(screen->text) - 1 - length);
}

static void a_terminal_shows_progress_during_a_long_step(void **state G_GNUC_UNUSED)
{
	const int errors = dup(STDERR_FILENO);
	struct screen screen = { 0 };
	struct job job = { 0 };
	int terminal;

	assert_int_equal(openpty(&screen.fd, &terminal, NULL, NULL, NULL), 0);
	dup2(terminal, STDERR_FILENO);
	job_start(&job, read_screen, &screen);
	job_wait_showing(&job, "naming");
	dup2(errors, STDERR_FILENO);
	assert_non_null(strstr(screen.text, "heaptap: naming: 25%"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_terminal_shows_progress_during_a_long_step),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
