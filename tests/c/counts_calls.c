/* Another wrapper of `syscall`, which says at exit how many calls it passed on. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>

static _Atomic long futexes, others;
static long (*next)(long, ...);

long syscall(long number, ...) {
    long with[6];
    va_list list;
    va_start(list, number);
    for (int n = 0; n < 6; n++) with[n] = va_arg(list, long);
    va_end(list);
    if (!next) next = dlsym(RTLD_NEXT, "syscall");
    ++*(number == SYS_futex ? &futexes : &others);
    return next(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

__attribute__((destructor)) static void report(void) {
    printf("futexes: %ld\nothers: %ld\n", futexes, others);
}
