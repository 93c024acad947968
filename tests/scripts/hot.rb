# Methods that are called often enough for YJIT to compile them.
def prime?(n)
  d = 2
  d += 1 while d * d <= n && n % d != 0
  d * d > n
end

def shout(n)
  n.to_s.upcase.length
end

total = 0
2.upto(1_500_000) { |n| total += shout(n) if prime?(n) }
puts total
