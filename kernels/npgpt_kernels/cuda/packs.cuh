// The activations' type, and wide loads and stores. The launcher defines BF16 as 0 or 1, and PACK as the
// number of neighbouring elements that a thread moves at once.
//
// Every array starts on 16 bytes, and PACK divides its rows. Whatever is stored, arithmetic is in float.

#define FOR_PACK(i) _Pragma("unroll") for (int i = 0; i < PACK; ++i)

struct alignas(PACK == 1 ? 4 : 16) Pack { float at[PACK]; };

__device__ __forceinline__ Pack load(const float* from) { return *(const Pack*)from; }
__device__ __forceinline__ void store(float* to, const Pack& values) { *(Pack*)to = values; }

#if !BF16
typedef float real;  // Of activations, and of matrices as the ops read them.

__device__ __forceinline__ float rounded(float x) { return x; }

#else
#include "ptx.cuh"
typedef bf16 real;

__device__ __forceinline__ float low_half(unsigned pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_half(unsigned pair) { return __uint_as_float(pair & 0xffff0000u); }
__device__ __forceinline__ float rounded(float x) { return low_half(pack_bf16(x, 0.0f)); }  // As if stored.

#if PACK == 1
__device__ __forceinline__ Pack load(const bf16* from) { return {{low_half(*from)}}; }
__device__ __forceinline__ void store(bf16* to, const Pack& values) { *to = (bf16)pack_bf16(values.at[0], 0.0f); }
#else
static_assert(PACK == 8, "a pack of bf16 is one element or 16 bytes");
struct alignas(16) Pairs { unsigned at[4]; };

__device__ __forceinline__ Pack load(const bf16* from) {
  const Pairs pairs = *(const Pairs*)from;
  Pack values;
  FOR_PACK(i) values.at[i] = i % 2 ? high_half(pairs.at[i / 2]) : low_half(pairs.at[i / 2]);
  return values;
}

__device__ __forceinline__ void store(bf16* to, const Pack& values) {
  Pairs pairs;
  FOR_PACK(i) if (i % 2) pairs.at[i / 2] = pack_bf16(values.at[i - 1], values.at[i]);
  *(Pairs*)to = pairs;
}
#endif
#endif
