#include <time.h>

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
