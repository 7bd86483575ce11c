// Matrix products on tensor cores, as attention needs them. A warp owns 16 rows, which stay in its
// registers; the 64 rows that they meet are a tile in shared memory. ptx.cuh has the layouts.
#include "attention.cuh"

constexpr int kTile = 64;
typedef bf16 Tile[kTile][HEAD + 8];  // The padding keeps ldmatrix free of bank conflicts.

struct Rows { unsigned at[HEAD / 16][4]; };  // 16 x HEAD in bf16, as A fragments.

// 16 x N in float, as C fragments. A thread holds N / 4 entries of each of two rows, r = 0 and 1.
template <int N> struct Sums {
  float at[N / 8][4];
  __device__ __forceinline__ float& operator()(int r, int i) { return at[i / 2][2 * r + i % 2]; }
};
typedef Sums<kTile> Scores;
typedef Sums<HEAD> Output;

// Where entry (r, i) of this thread is, among the block's 64 rows and the N columns.
__device__ __forceinline__ int row_of(int r) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r; }
__device__ __forceinline__ int column_of(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// Reads the warp's rows from global memory. Rows past `length` repeat the last one.
__device__ __forceinline__ Rows load_rows(const bf16* rows, long long stride, int first, int length) {
  Rows a;
  UNROLLED(r, 2) {
    const bf16* row = rows + min(first + row_of(r), length - 1) * stride;
    UNROLLED(pair, HEAD / 8) a.at[pair / 2][pair % 2 * 2 + r] = *(const unsigned*)(row + column_of(2 * pair));
  }
  return a;
}

__device__ __forceinline__ void store_row(bf16* row, Output& x, int r, float scale) {
  UNROLLED(pair, HEAD / 8)
    *(unsigned*)(row + column_of(2 * pair)) = pack_bf16(x(r, 2 * pair) * scale, x(r, 2 * pair + 1) * scale);
}

// Starts copying the rows from `first` on; those past `length` are zero.
__device__ __forceinline__ void fetch_tile(Tile& tile, const bf16* rows, long long stride, int first, int length) {
  constexpr int kPieces = HEAD / 8;  // Of 16 bytes, in a row.
  UNROLLED(turn, kTile * kPieces / kThreads) {
    const int piece = turn * kThreads + threadIdx.x, row = piece / kPieces, column = piece % kPieces * 8;
    cp_async_16(&tile[row][column], rows + min(first + row, length - 1) * stride + column, first + row < length);
  }
}

// Waits for every thread's fetches. It also tells that all warps are done with the tiles before those.
__device__ __forceinline__ void await_tiles() {
  cp_async_wait<0>();
  __syncthreads();
}

// a * tile^T
__device__ __forceinline__ Scores times_transposed(const Rows& a, const Tile& tile) {
  const int lane = threadIdx.x % 32;
  Scores s = {};
  UNROLLED(d, HEAD / 16) UNROLLED(n, kTile / 16) {
    unsigned b[4];
    ldmatrix_x4(b, &tile[16 * n + lane / 16 * 8 + lane % 8][16 * d + lane / 8 % 2 * 8]);
    mma_m16n8k16(s.at[2 * n], a.at[d], b[0], b[1]);
    mma_m16n8k16(s.at[2 * n + 1], a.at[d], b[2], b[3]);
  }
  return s;
}

// sum += p * tile. Two neighbouring C fragments of p, rounded, are one A fragment.
__device__ __forceinline__ void add_times(Output& sum, const Scores& p, const Tile& tile) {
  const int lane = threadIdx.x % 32;
  UNROLLED(n, kTile / 16) {
    const float (&left)[4] = p.at[2 * n], (&right)[4] = p.at[2 * n + 1];
    const unsigned a[4] = {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
                           pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])};
    UNROLLED(d, HEAD / 16) {
      unsigned b[4];
      ldmatrix_x4_trans(b, &tile[16 * n + lane % 16][16 * d + lane / 16 * 8]);
      mma_m16n8k16(sum.at[2 * d], a, b[0], b[1]);
      mma_m16n8k16(sum.at[2 * d + 1], a, b[2], b[3]);
    }
  }
}
