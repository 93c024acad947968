/* Works a little, then leaves the rest to a process that outlives it, in the way that is named. */
#define _GNU_SOURCE
#include "work.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

WORK(in_parent)
WORK(in_daemon)

int main(int count, char **arguments) {
    const char *way = arguments[count - 1];
    if (strcmp(way, "again") != 0) in_parent(NULL);
    if (strcmp(way, "daemon") == 0) {
        if (daemon(0, 0) != 0) return 1;
    } else if (strcmp(way, "again") != 0) {
        if (fork() != 0) return 3;
        setsid();
        if (fork() != 0) _exit(0);
        if (strcmp(way, "exec") == 0) execl(arguments[0], arguments[0], "again", NULL);
    }
    in_daemon(NULL);
    /* Until the test removes its folder. */
    while (strcmp(way, "stay") == 0 && access("stdout", F_OK) == 0) usleep(50000);
    return 0;
}
