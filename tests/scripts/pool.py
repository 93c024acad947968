"""Python functions in forked workers, which end with `_exit`."""

import multiprocessing


def count_primes(limit):
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit))


if __name__ == "__main__":
    pool = multiprocessing.get_context("fork").Pool(2)
    print(pool.map(count_primes, [150_000] * 4, chunksize=1))
    pool.close()
    pool.join()
