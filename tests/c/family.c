/* Knows nothing of sprofile, and makes and ends processes and threads in each of the usual ways. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Uses 200 ms of CPU time. */
#define WORK(name)                                      \
    __attribute__((noinline)) void *name(void *same) {  \
        for (long end = cpu_ms() + 200; cpu_ms() < end;) \
            for (volatile int n = 0; n < 10000; n++) {} \
        return same;                                    \
    }

WORK(in_worker)
WORK(in_forked)
WORK(before_exec)
WORK(after_failed_exec)
WORK(after_exec)

static void report(const char *name) {
    int status;
    wait(&status);
    printf("%s: %d\n", name, WEXITSTATUS(status));
    fflush(stdout);
}

int main(int count, char **arguments) {
    if (count > 1) {
        after_exec(NULL);
        return 5;
    }
    sigset_t all, usual;
    pthread_t worker;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pthread_create(&worker, NULL, in_worker, NULL);
    pthread_sigmask(SIG_SETMASK, &usual, &all);
    pthread_join(worker, NULL);
    printf("still masked: %d\n", sigismember(&all, SIGURG));
    fflush(stdout);

    if (fork() == 0) {
        in_forked(NULL);
        _exit(4);
    }
    report("forked");
    if (fork() == 0) {
        before_exec(NULL);
        char *again[] = {arguments[0], "again", NULL};
        execv("/no/such/program", again);
        if (errno != ENOENT) _exit(99);
        after_failed_exec(NULL);
        execv(arguments[0], again);
    }
    report("replaced");
    if (vfork() == 0) _exit(6);
    report("vforked");
    if (fork() == 0) _exit(unshare(CLONE_NEWUSER) == 0 ? 0 : errno);
    report("unshared");
    fputs("the last words\n", stderr);
    return 7;
}
