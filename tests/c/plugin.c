/* Built twice, with NAME defined differently, to give two libraries with the same layout. */
__attribute__((noinline)) void NAME(void) {
    for (volatile int round = 0; round < 1000000; round++) {}
}

void run(void) {
    NAME();
    __asm__ volatile("");
}
