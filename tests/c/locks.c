/* Waits whose wakers are known, and the uses of them that a wrapper could break. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))
#define BRIEF 4

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static volatile int count, is_filled;

NAMED void *count_one(void *same) {
    pthread_mutex_lock(&mutex);
    count++;
    pthread_mutex_unlock(&mutex);
    return same;
}

NAMED void rebuild(pthread_t *others) {
    pthread_mutex_lock(&mutex);
    for (int n = 0; n < BRIEF; n++) pthread_create(&others[n], NULL, count_one, NULL);
    usleep(500000);
    errno = 1234;
    pthread_mutex_unlock(&mutex);
    printf("errno: %d\n", errno);
}

static void unlock(void *held) { printf("cleaned up: %d\n", pthread_mutex_unlock(held)); }

NAMED void *take(void *same) {
    pthread_mutex_lock(&guard);
    pthread_cleanup_push(unlock, &guard);
    while (!is_filled) pthread_cond_wait(&filled, &guard);
    is_filled = 0;
    pthread_cleanup_pop(1);
    return same;
}

NAMED void fill(void) {
    usleep(500000);
    pthread_mutex_lock(&guard);
    is_filled = 1;
    pthread_cond_signal(&filled);
    pthread_mutex_unlock(&guard);
    count++;
}

int main(void) {
    pthread_t others[BRIEF], taker;
    rebuild(others);
    for (int n = 0; n < BRIEF; n++) pthread_join(others[n], NULL);

    pthread_create(&taker, NULL, take, NULL);
    fill();
    pthread_join(taker, NULL);

    void *result;
    pthread_create(&taker, NULL, take, NULL);
    usleep(100000);
    pthread_cancel(taker);
    pthread_join(taker, &result);
    printf("cancelled: %d\n", result == PTHREAD_CANCELED);

    struct timespec past = {0, 0};
    pthread_mutex_lock(&guard);
    printf("timed: %d\n", pthread_cond_timedwait(&filled, &guard, &past));
    printf("clocked: %d\n", pthread_cond_clockwait(&filled, &guard, CLOCK_MONOTONIC, &past));
    return pthread_mutex_unlock(&guard);
}
