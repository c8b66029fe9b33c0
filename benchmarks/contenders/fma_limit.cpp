// Multiply-adds on registers alone, in enough independent chains to fill every pipeline.
#if defined(__AVX512F__)
constexpr int kBytes = 64, kChains = 24;
#elif defined(__AVX__)
constexpr int kBytes = 32, kChains = 12;
#else
constexpr int kBytes = 16, kChains = 14;
#endif

typedef REAL Vector __attribute__((vector_size(kBytes)));

extern "C" double spend(long long flops, double factor, double term) {
    const Vector a = Vector{} + REAL(factor), b = Vector{} + REAL(term);
    Vector chains[kChains];
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) chains[i] = b * REAL(i);
    for (long long left = flops / (2 * kChains * kBytes / sizeof(REAL)); left > 0; --left) {
#pragma GCC unroll 24
        for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * a + b;
    }
    Vector total{};
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) total += chains[i];
    double sum = 0;
    for (unsigned lane = 0; lane < kBytes / sizeof(REAL); ++lane) sum += total[lane];
    return sum;
}
