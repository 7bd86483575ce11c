// What the kernels share: the activations' type, wide loads and stores, reductions, and dropout.
// The launcher defines PACK, the number of neighbouring elements that a thread moves at once.

typedef float real;  // Of activations and matrices. Arithmetic is always in float.

constexpr unsigned kAllLanes = 0xffffffffu;
constexpr float kVeryNegative = -1e30f;  // Stands for -infinity, without making NaN of a difference.

// ---- Packs. Every array starts on 16 bytes, and the launcher picks a PACK that divides its rows.

template <class T> struct alignas(sizeof(T) * PACK < 16 ? sizeof(T) * PACK : 16) Packed { T at[PACK]; };
typedef Packed<float> Pack;

__device__ __forceinline__ Pack load(const float* from) { return *(const Pack*)from; }
__device__ __forceinline__ void store(float* to, const Pack& values) { *(Pack*)to = values; }

#define FOR_PACK(i) _Pragma("unroll") for (int i = 0; i < PACK; ++i)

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

// ---- Dropout: the hash of npgpt/batch.py.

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
