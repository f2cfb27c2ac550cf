// The update, in terms of one instruction set's vector operations. Each of avx512.h, avx2.h, neon.h
// and scalar.h includes this in its namespace, because a template cannot be compiled for several
// targets. They define:
//   Vec, kLanes      the vector of floats, with arithmetic operators, and its length
//   splat, fma, sqrt
//   load, store      between a Vec and unaligned memory of any Dtype

TOOLPIN_INLINE Vec rounded_to(Dtype dtype, Vec x) {
  if (dtype == Dtype::Float32) return x;
  float scratch[kLanes];
  store({scratch, dtype}, x);
  return load({scratch, dtype});
}

// Updates elements [i, i + kLanes) of the span.
TOOLPIN_INLINE void update_vector(const Span& s, const Coefficients& c, int i) {
  const Rates& r = c.rates;
  Vec p = load(s.param.from(i));
  if (s.master.data) {
    // A master weight that no longer rounds to its parameter is out of date.
    const Vec exact = load(s.master.from(i));
    p = rounded_to(s.param.dtype, exact) == p ? exact : p;
  }

  Vec g = load(s.grad.from(i)) * splat(c.grad_factor);
  if (r.l2 != 0) g = fma(splat(r.l2), p, g);
  const Vec m = fma(splat(r.beta1), load(s.exp_avg.from(i)), splat(r.rest1) * g);
  const Vec v = fma(splat(r.beta2), load(s.exp_avg_sq.from(i)), splat(r.rest2) * g * g);
  const Vec direction = m / fma(sqrt(v), splat(c.root_correction), splat(r.eps));
  p -= fma(splat(c.step_size), direction, splat(c.shrink) * p);

  store(s.param.from(i), p);
  store(s.exp_avg.from(i), m);
  store(s.exp_avg_sq.from(i), v);
  if (s.master.data) store(s.master.from(i), p);
  if (s.shadow.data) {
    // The average is of the weights that the next step starts from.
    if (!s.master.data) p = rounded_to(s.param.dtype, p);
    const Vec average = load(s.shadow.from(i));
    store(s.shadow.from(i), fma(splat(c.ema_rest), p - average, average));
  }
}

// The span's length must be a multiple of kBlock.
TOOLPIN_INLINE void update_blocks(const Span& s, const Coefficients& c) {
  for (int block = -kPrefetchDistance; block < 0; block += kBlock) prefetch(s, block);
  for (int block = 0; block < s.count; block += kBlock) {
    prefetch(s, block);
    for (int i = 0; i < kBlock; i += kLanes) update_vector(s, c, block + i);
  }
}

// The arguments are copies, so that the compiler knows that no store changes them.
inline void update(Span s, const Coefficients c) {
  if (s.param.dtype == Dtype::Float32 && s.grad.dtype == Dtype::Float32 &&
      s.exp_avg.dtype == Dtype::Float32 && s.exp_avg_sq.dtype == Dtype::Float32 && !s.master.data) {
    // The same loop, compiled without its branches on dtype.
    const auto f32 = Dtype::Float32;
    update_blocks({{s.param.data, f32}, {s.grad.data, f32}, {s.exp_avg.data, f32},
                   {s.exp_avg_sq.data, f32}, {nullptr, f32}, {s.shadow.data, f32}, s.count}, c);
  } else {
    s.master.dtype = s.shadow.dtype = Dtype::Float32;
    update_blocks(s, c);
  }
}

// The sum of the squares of `factor` times the first `count` elements, a multiple of kBlock. There
// are kBlock running sums whatever the vector length, so every instruction set adds alike.
inline double sum_of_squares(const Array array, int count, float factor) {
  constexpr int kRun = 64 * kBlock;  // short enough for fp32 sums
  double total = 0;
  for (int first = 0; first < count; first += kRun) {
    Vec sums[kBlock / kLanes] = {};
    for (int block = first; block < count && block < first + kRun; block += kBlock) {
      __builtin_prefetch(array.at(block + 4 * kPrefetchDistance));
      for (int k = 0; k < kBlock / kLanes; ++k) {
        const Vec x = load(array.from(block + k * kLanes)) * splat(factor);
        sums[k] = fma(x, x, sums[k]);
      }
    }
    float lanes[kBlock];
    memcpy(lanes, sums, sizeof lanes);
    for (const float lane : lanes) total += lane;
  }
  return total;
}
