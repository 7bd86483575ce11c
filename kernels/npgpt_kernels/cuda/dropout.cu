// Dropout by itself, for a pre-norm block. The threads are laid out as in bias.cu.
#include "common.cuh"

extern "C" __global__ void dropout(const real* __restrict__ x, real* __restrict__ y, DROPOUT, int rows, int width) {
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * PACK;
  if (column >= width) return;
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const unsigned key = ROW_KEY(row);
    Pack values = load(x + row * width + column);
    FOR_PACK(i) values.at[i] = DROP(values.at[i], key, column + i);
    store(y + row * width + column, values);
  }
}
