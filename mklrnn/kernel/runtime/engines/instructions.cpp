// Tells kernel/build/instructions.py what a build uses. A null stands for no.
#include "engines/instructions.h"

#if defined(__AVX512F__)
constexpr const char* kVectors = "AVX-512";
#elif defined(__AVX2__)
constexpr const char* kVectors = "AVX2";
#elif defined(__AVX__)
constexpr const char* kVectors = "AVX";
#elif defined(__ARM_NEON)
constexpr const char* kVectors = "NEON";
#else
constexpr const char* kVectors = "baseline";
#endif

#if defined(__AMX_BF16__)
constexpr const char* kAmx = "yes";
#else
constexpr const char* kAmx = nullptr;
#endif

MKLRNN_EXPORT const char* const mklrnn_instructions[] = {kVectors, mklrnn::kInt8By.name,
                                                         mklrnn::kBfloat16Pairs.name,
                                                         mklrnn::kBfloat16Pairs.way ? "yes" : nullptr, kAmx};
