/* Checks what calls of the allocator leave behind, or takes its own stacks from a timer. */
#include <errno.h>
#include <execinfo.h>
#include <fenv.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define CALLS 30000
#define SAMPLES 40
#define DEPTH 64

static void *volatile block;
static void *outermost;
static volatile int samples, cut_samples;

static __attribute__((noinline)) void churn(void)
{
	block = malloc(1000);
	block = realloc(block, 2000);
	free(block);
}

static int check_state(void)
{
	sigset_t before = { 0 }, after = { 0 };

	sigaddset(&before, SIGUSR1);
	sigprocmask(SIG_SETMASK, &before, NULL);
	churn();
	feclearexcept(FE_ALL_EXCEPT);
	fesetround(FE_UPWARD);
	feenableexcept(FE_ALL_EXCEPT);
	errno = EDOM;
	for (int i = 0; i < CALLS; i++)
		churn();
	sigprocmask(SIG_SETMASK, NULL, &after);
	return (errno != EDOM) | !!fetestexcept(FE_ALL_EXCEPT) << 1 |
	       (fegetround() != FE_UPWARD) << 2 | !!memcmp(&before, &after, _NSIG / 8) << 3;
}

static void *outermost_frame(void)
{
	void *frames[DEPTH];

	return frames[backtrace(frames, DEPTH) - 1];
}

static void take_sample(int signal_number)
{
	(void)signal_number;
	cut_samples += outermost_frame() != outermost;
	samples++;
}

/* Prints how many stacks were cut short. */
static int profile_self(int waits)
{
	outermost = outermost_frame();
	sigaction(SIGPROF, &(struct sigaction){ .sa_handler = take_sample }, NULL);
	if (waits) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	setitimer(ITIMER_PROF, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL);
	while (samples < SAMPLES)
		churn();
	setitimer(ITIMER_PROF, &(struct itimerval){ 0 }, NULL);
	printf("%d\n", cut_samples);
	return 0;
}

int main(int count, char **arguments)
{
	return strcmp(arguments[1], "check") == 0 ? check_state() : profile_self(count > 2);
}
