// The PTX instructions behind bf16, for compute capability 8.0 and later.
// In the layouts, g = lane / 4 and t = lane % 4. A register holds two bf16, the first in its low half.

typedef unsigned short bf16;  // Raw bits: NVRTC has no standard headers.

#ifndef PTX_IS_EMULATED  // The tests run these kernels on a CPU, with their own versions.

__device__ __forceinline__ unsigned shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

// Rounds two floats to nearest even and packs them.
__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// C (16x8) += A (16x16) B (16x8), across the warp.
//   a[0..3]: pairs along a row, from A[g][2t], A[g+8][2t], A[g][2t+8], A[g+8][2t+8]
//   b0, b1:  pairs down a column, from B[2t][g], B[2t+8][g]
//   c[0..3]: C[g][2t], C[g][2t+1], C[g+8][2t], C[g+8][2t+1]
__device__ __forceinline__ void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Loads four 8x8 matrices from shared memory. Lane 8m + i points at row i of matrix M_m;
// r[m] receives M_m[g][2t] and M_m[g][2t+1].
__device__ __forceinline__ void ldmatrix_x4(unsigned (&r)[4], const bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

// The same, but r[m] receives M_m[2t][g] and M_m[2t+1][g].
__device__ __forceinline__ void ldmatrix_x4_trans(unsigned (&r)[4], const bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

// Starts copying 16 bytes from global to shared memory; writes zeros instead if !valid.
__device__ __forceinline__ void cp_async_16(void* dst, const void* src, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(dst)), "l"(__cvta_generic_to_global(src)), "r"(valid ? 16 : 0) : "memory");
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's newest kPending groups. Other threads also need a barrier.
template <int kPending> __device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(kPending) : "memory");
}

#endif
