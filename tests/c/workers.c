/* Forks workers that give up root's rights at once, as a server's do. */
#define _GNU_SOURCE
#include "work.h"
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

WORK(as_nobody)
WORK(in_jail)

/* As `setpriv` does. The last call would succeed on this thread, and fail on any other. */
static int change_group_last(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{1 << CAP_SETGID, 1 << CAP_SETGID, 0}};
    return prctl(PR_SET_KEEPCAPS, 1) || setuid(NOBODY) || syscall(SYS_capset, &header, sets) ||
           setgid(NOBODY);
}

int main(void) {
    if (fork() == 0) _exit(setgid(NOBODY) || setuid(NOBODY) || as_nobody(NULL));
    if (fork() == 0) _exit(chroot(".") || in_jail(NULL));
    if (fork() == 0) _exit(change_group_last());
    int failures = 0;
    for (int status; wait(&status) > 0;) failures += status != 0;
    printf("failures: %d\n", failures);
    return failures;
}
