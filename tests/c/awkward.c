/* Has far more thread-local data than a thread's usual stack, and opens its data in place of stderr. */
#include "work.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

static __thread volatile char scratch[4 << 20];

WORK(in_main)

int main(void) {
    scratch[0] = 1;
    in_main(NULL);
    usleep(1000000);
    close(2);
    if (open("data", O_CREAT | O_WRONLY | O_APPEND, 0600) != 2) return 1;
    /* The log is past this size, so its next write fails. */
    struct rlimit limit = {300, 300};
    if (setrlimit(RLIMIT_FSIZE, &limit) != 0) return 1;
    usleep(2000000);
    return scratch[0] - 1;
}
