// Attention's dropout mask, a bit for each weight. The hash would be over a third of each attention kernel's
// work, so it is computed here, once for all three. attention.cuh reads the bits.
#include "common.cuh"

// `kept` is (words, heads, tokens), as is the grid from z to x. Bit b of word w is for key 32 w + b.
// A query sees no key later than its position plus `spare`, so those are not worked out.
extern "C" __global__ void attention_dropout(
    const int* __restrict__ positions, int spare, unsigned* __restrict__ kept, int tokens, DROPOUT) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x, head = blockIdx.y, heads = gridDim.y, first = 32 * blockIdx.z;
  if (row >= tokens) return;
  unsigned word = 0;
  if (first <= positions[row] + spare) {
    const unsigned key = ROW_KEY(row);
#pragma unroll
    for (int bit = 0; bit < 32; ++bit)
      if (KEPT(key, (unsigned)(first + bit) * heads + head)) word |= 1u << bit;
  }
  kept[((long long)blockIdx.z * heads + head) * tokens + row] = word;
}
