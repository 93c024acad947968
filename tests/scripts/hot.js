// JavaScript that is called from native code, and calls it.
function sortLines(lines) {
  return JSON.parse(JSON.stringify(lines)).sort().length;
}

function countPrimes(limit) {
  let count = 0;
  for (let n = 2; n < limit; n++) {
    let d = 2;
    while (d * d <= n && n % d !== 0) d++;
    if (d * d > n) count++;
  }
  return count;
}

function work() {
  const lines = Array.from({ length: 20000 }, (_, n) => `line ${(n * 7919) % 20011}`);
  let total = 0;
  for (let round = 0; round < 40; round++) total += sortLines(lines) + countPrimes(200000);
  return total;
}

console.log(work());
