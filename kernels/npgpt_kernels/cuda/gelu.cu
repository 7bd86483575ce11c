// Bias and GELU, as z * sigmoid(2u): the same function as z/2 * (1 + tanh u). Threads are laid out as in bias.cu.
#include "common.cuh"

constexpr float kLinear = 1.5957691216f;  // 2 sqrt(2 / pi)
constexpr float kCubic = 0.044715f * kLinear;

// sigmoid(2u). Where the exponential overflows, the quotient is 0, as it should be.
__device__ __forceinline__ float gate(float z) {
  return __fdividef(1.0f, 1.0f + __expf(-z * (kLinear + kCubic * z * z)));
}

extern "C" __global__ void bias_gelu(
    const real* __restrict__ x, const float* __restrict__ bias, real* __restrict__ y, int rows, int width) {
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * PACK;
  if (column >= width) return;
  const Pack b = load(bias + column);
#pragma unroll 2
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    Pack values = load(x + row * width + column);
    FOR_PACK(i) {
      const float z = values.at[i] + b.at[i];
      values.at[i] = z * gate(z);
    }
    store(y + row * width + column, values);
  }
}

extern "C" __global__ void bias_gelu_backward(
    const real* __restrict__ dy, const real* __restrict__ x, const float* __restrict__ bias,
    real* __restrict__ dx, float* __restrict__ sums, int rows, int width) {
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * PACK;
  if (column >= width) return;
  const Pack b = load(bias + column);
  Pack dbias = {};
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const Pack values = load(x + row * width + column);
    Pack d = load(dy + row * width + column);
    FOR_PACK(i) {
      const float z = values.at[i] + b.at[i], s = gate(z);
      d.at[i] *= s * (1.0f + z * (1.0f - s) * (kLinear + 3.0f * kCubic * z * z));
      dbias.at[i] += d.at[i];
    }
    store(dx + row * width + column, d);
  }
  store(sums + (long long)blockIdx.y * width + column, dbias);
}
