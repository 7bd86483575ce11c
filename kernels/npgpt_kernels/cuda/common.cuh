// What the kernels share: reductions and dropout.
#include "packs.cuh"

constexpr unsigned kAllLanes = 0xffffffffu;
constexpr float kVeryNegative = -1e30f;  // Stands for -infinity, without making NaN of a difference.

// ---- Reductions, always in the same order. Every thread gets the result.

template <int kLanes = 32> __device__ __forceinline__ float warp_sum(float x) {
#pragma unroll
  for (int distance = kLanes / 2; distance; distance /= 2) x += __shfl_xor_sync(kAllLanes, x, distance);
  return x;
}

template <int kLanes = 32> __device__ __forceinline__ float warp_max(float x) {
#pragma unroll
  for (int distance = kLanes / 2; distance; distance /= 2) x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, distance));
  return x;
}

// `scratch` is shared, has a float for each warp, and serves one call only.
__device__ __forceinline__ float block_sum(float x, float* scratch) {
  const int lane = threadIdx.x % 32;
  x = warp_sum(x);
  if (lane == 0) scratch[threadIdx.x / 32] = x;
  __syncthreads();
  return warp_sum(lane < blockDim.x / 32 ? scratch[lane] : 0.0f);
}

__device__ __forceinline__ float block_max(float x, float* scratch) {
  const int lane = threadIdx.x % 32;
  x = warp_max(x);
  if (lane == 0) scratch[threadIdx.x / 32] = x;
  __syncthreads();
  return warp_max(lane < blockDim.x / 32 ? scratch[lane] : kVeryNegative);
}

// ---- Dropout: the hash of npgpt/dropout.py.

__device__ __forceinline__ unsigned mix(unsigned x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// The parameters of a kernel with dropout, in the order of `scalars.mask`.
#define DROPOUT const unsigned* __restrict__ keys, unsigned site, unsigned threshold, float survivor
#define ROW_KEY(row) mix(keys[row] ^ site)
#define KEPT(row_key, element) (mix((row_key) + (unsigned)(element) * 0x9e3779b9u) >= threshold)
#define DROP(x, row_key, element) (KEPT(row_key, element) ? (x) * survivor : 0.0f)
