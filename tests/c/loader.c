/* A C program that loads the profiler as a plugin: loader LIBRARY [pthread_exit].
 * Its malloc aborts if it is entered from the profiler's signal handler. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);

static void (*work)(void);

/* Only the handler runs with signal 33, which libc reserves, blocked. */
static void refuse_in_handler(void) {
    uint64_t mask = 0;
    syscall(SYS_rt_sigprocmask, 0, NULL, &mask, sizeof mask);
    if (mask >> 32 & 1) abort();
}

void *malloc(size_t size) {
    refuse_in_handler();
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    refuse_in_handler();
    return __libc_calloc(count, size);
}

/* Never calls into the plugin, so its first touch of the plugin's TLS would be the handler's. */
static void *churn_heap(void *unused) {
    struct timespec used = {0};
    while (used.tv_nsec < 20000000 && used.tv_sec == 0) {
        void *volatile block = malloc(100000);
        free(block);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return unused;
}

static void *outlive_main(void *unused) {
    usleep(200000);
    for (int round = 0; round < 5; round++) work();
    printf("left in the buffer until exit\n");
    return unused;
}

int main(int argc, char **argv) {
    void *plugin = dlopen(argv[1], RTLD_NOW);
    if (plugin == NULL) return 2;
    work = (void (*)(void))dlsym(plugin, "plugin_work");
    ((void (*)(void))dlsym(plugin, "plugin_start"))();
    pthread_t thread;
    if (argc > 2) {
        pthread_create(&thread, NULL, outlive_main, NULL);
        pthread_exit(NULL);
    }
    pthread_create(&thread, NULL, churn_heap, NULL);
    work();
    dlclose(plugin);
    return pthread_join(thread, NULL);
}
