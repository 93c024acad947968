/* Knows nothing of sprofile, and makes and ends processes and threads in each of the usual ways. */
#define _GNU_SOURCE
#include "work.h"
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

WORK(in_worker)
WORK(in_forked)
WORK(before_exec)
WORK(after_failed_exec)
WORK(after_exec)
WORK(before_list)
WORK(after_unshare)

static void report(const char *name) {
    int status;
    wait(&status);
    printf("%s: %d\n", name, WEXITSTATUS(status));
    fflush(stdout);
}

int main(int count, char **arguments) {
    if (count > 2) {
        for (int at = 1; at < count; at++) printf("%s ", arguments[at]);
        puts(getenv("GIVEN") ? "and a variable" : "alone");
        fflush(stdout);
        quick_exit(8);
    }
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
    /* More arguments than any processor passes in registers. */
#define LIST arguments[0], "1", "2", "3", "4", "5", "6", "7", "8", "9", NULL
    if (fork() == 0) {
        if (execl("/no/such/program", LIST) != -1 || errno != ENOENT) _exit(99);
        before_list(NULL);
        execlp(arguments[0], LIST);
    }
    report("listed");
    if (fork() == 0) execle(arguments[0], LIST, (char *[]){"GIVEN=1", NULL});
    report("given variables");
    if (vfork() == 0) _exit(6);
    report("vforked");
    if (fork() == 0) {
        int error = unshare(CLONE_NEWUSER) == 0 ? 0 : errno;
        after_unshare(NULL);
        _exit(error);
    }
    report("unshared");
    fputs("the last words\n", stderr);
    return 7;
}
