// Dropout, the residual sum and LayerNorm. A warp holds a whole row in its registers, which is why the
// launcher defines WIDTH. The block is (32, kWarps). Without RESIDUAL, the kernels are a norm by itself.
#include "common.cuh"

constexpr int kWarps = 4;
constexpr int kPacks = (WIDTH + 32 * PACK - 1) / (32 * PACK);  // For each lane.
typedef Pack Row[kPacks];

// Over this lane's packs: `p` numbers them, and `column` is where each starts. The compiler settles the
// first test for every pack but a ragged last one, so that no branch keeps the loads apart.
#define FOR_ROW(p, column)                                                                  \
  _Pragma("unroll") for (int p = 0, column = threadIdx.x * PACK; p < kPacks; ++p, column += 32 * PACK) \
    if ((p + 1) * 32 * PACK <= WIDTH || column < WIDTH)

// Turns x into (x - mean) / sigma, and returns 1 / sigma.
__device__ __forceinline__ float standardize(Row& x, float epsilon) {
  float sum = 0, squares = 0;
  FOR_ROW(p, column) FOR_PACK(i) sum += x[p].at[i];
  const float mean = warp_sum(sum) / WIDTH;
  FOR_ROW(p, column) FOR_PACK(i) {
    x[p].at[i] -= mean;
    squares += x[p].at[i] * x[p].at[i];
  }
  const float inverse = rsqrtf(warp_sum(squares) / WIDTH + epsilon);
  FOR_ROW(p, column) FOR_PACK(i) x[p].at[i] *= inverse;
  return inverse;
}

extern "C" __global__ void __launch_bounds__(128) add_dropout_norm(
    const real* __restrict__ input, const real* __restrict__ branch, const float* __restrict__ gain,
    const float* __restrict__ shift, real* __restrict__ total, real* __restrict__ y, int rows, float epsilon, DROPOUT) {
  const long long row = blockIdx.x * blockDim.y + threadIdx.y, start = row * WIDTH;
  if (row >= rows) return;
  const unsigned key = RESIDUAL ? ROW_KEY(row) : 0;
  Row x;
  FOR_ROW(p, column) {
    x[p] = load(input + start + column);
    if (RESIDUAL) {
      const Pack added = load(branch + start + column);
      // Rounded, so that the backward pass, which reads the stored total, finds the same mean and sigma.
      FOR_PACK(i) x[p].at[i] = rounded(x[p].at[i] + DROP(added.at[i], key, column + i));
      store(total + start + column, x[p]);
    }
  }
  standardize(x, epsilon);
  FOR_ROW(p, column) {
    const Pack g = load(gain + column), s = load(shift + column);
    FOR_PACK(i) x[p].at[i] = x[p].at[i] * g.at[i] + s.at[i];
    store(y + start + column, x[p]);
  }
}

// Adds up the rows that the block's warps hold, in order.
__device__ __forceinline__ void store_block_sum(float* to, const Row& x) {
  __shared__ Pack shares[kWarps][32];
#pragma unroll
  for (int p = 0, column = threadIdx.x * PACK; p < kPacks; ++p, column += 32 * PACK) {
    __syncthreads();  // No one still reads the last shares.
    shares[threadIdx.y][threadIdx.x] = x[p];
    __syncthreads();  // The new ones are whole.
    if (threadIdx.y > 0 || column >= WIDTH) continue;
    Pack sum = x[p];
    for (int warp = 1; warp < kWarps; ++warp) FOR_PACK(i) sum.at[i] += shares[warp][threadIdx.x].at[i];
    store(to + column, sum);
  }
}

// Each warp takes a band of rows. `sums` is (2, blocks, WIDTH): each block's shares of dgain and dshift.
// Unless it is told how many blocks are enough, the compiler spills registers to fit more.
extern "C" __global__ void __launch_bounds__(128, WIDTH <= 768 ? 3 : 1) add_dropout_norm_backward(
    const real* __restrict__ dy, const real* __restrict__ total,
    const float* __restrict__ gain, real* __restrict__ dtotal, real* __restrict__ dbranch,
    float* __restrict__ sums, int rows, float epsilon, DROPOUT) {
  const long long band = blockIdx.x * blockDim.y + threadIdx.y, bands = gridDim.x * blockDim.y;
  Row dgain = {}, dshift = {};
  for (long long row = band; row < rows; row += bands) {
    const long long start = row * WIDTH;
    const unsigned key = RESIDUAL ? ROW_KEY(row) : 0;
    Row unit, d;
    FOR_ROW(p, column) {
      unit[p] = load(total + start + column);
      d[p] = load(dy + start + column);
    }
    const float inverse = standardize(unit, epsilon);

    float level = 0, along = 0;
    FOR_ROW(p, column) {
      const Pack g = load(gain + column);
      FOR_PACK(i) {
        dgain[p].at[i] += d[p].at[i] * unit[p].at[i];
        dshift[p].at[i] += d[p].at[i];
        d[p].at[i] *= g.at[i];
        level += d[p].at[i];
        along += d[p].at[i] * unit[p].at[i];
      }
    }
    level = warp_sum(level) / WIDTH;
    along = warp_sum(along) / WIDTH;

    FOR_ROW(p, column) {
      Pack dx;
      FOR_PACK(i) dx.at[i] = (d[p].at[i] - level - unit[p].at[i] * along) * inverse;
      store(dtotal + start + column, dx);
      if (RESIDUAL) {
        FOR_PACK(i) dx.at[i] = DROP(dx.at[i], key, column + i);
        store(dbranch + start + column, dx);
      }
    }
  }
  store_block_sum(sums + (long long)blockIdx.x * WIDTH, dgain);
  store_block_sum(sums + (long long)(gridDim.x + blockIdx.x) * WIDTH, dshift);
}
