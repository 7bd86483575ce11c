// A linear layer's bias, and the sums over rows that give every vector's gradient.
//
// Here and in gelu.cu a thread owns one pack of columns, in the band of rows y, y + gridDim.y, and so on.
// Each band writes its own sums, and `add_bands` adds those up in order.
#include "common.cuh"

extern "C" __global__ void add_bias(real* __restrict__ y, const float* __restrict__ bias, int rows, int width) {
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * PACK;
  if (column >= width) return;
  const Pack b = load(bias + column);
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    Pack sum = load(y + row * width + column);
    FOR_PACK(i) sum.at[i] += b.at[i];
    store(y + row * width + column, sum);
  }
}

extern "C" __global__ void sum_bands(const real* __restrict__ dy, float* __restrict__ sums, int rows, int width) {
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * PACK;
  if (column >= width) return;
  Pack sum = {};
#pragma unroll 4
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const Pack d = load(dy + row * width + column);
    FOR_PACK(i) sum.at[i] += d.at[i];
  }
  store(sums + (long long)blockIdx.y * width + column, sum);
}

// grad += the sum over the bands of `sums`, which is (bands, width). A block is 32 columns by 16 slices.
extern "C" __global__ void __launch_bounds__(512) add_bands(
    const float* __restrict__ sums, float* __restrict__ grad, int bands, int width) {
  __shared__ float slices[16][32];
  const int column = blockIdx.x * 32 + threadIdx.x;
  float sum = 0;
  if (column < width) {
#pragma unroll 8
    for (long long band = threadIdx.y; band < bands; band += 16) sum += sums[band * width + column];
  }
  slices[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || column >= width) return;
  for (int slice = 1; slice < 16; ++slice) sum += slices[slice][threadIdx.x];
  grad[column] += sum;
}
