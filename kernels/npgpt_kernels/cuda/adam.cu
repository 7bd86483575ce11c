// The gradient's norm, and the update. The norm and the clipping factor never leave the device.
#include "common.cuh"

#define FOR_EACH(i, size) \
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < size; i += (long long)gridDim.x * blockDim.x)

// Each block's share of a norm, itself a norm. A second launch, of one block over those, gives the whole.
extern "C" __global__ void partial_norms(const float* __restrict__ x, float* __restrict__ norms, long long size) {
  __shared__ float scratch[32];
  float sum = 0;
#pragma unroll 4
  FOR_EACH(i, size) sum += x[i] * x[i];
  sum = block_sum(sum, scratch);
  if (threadIdx.x == 0) norms[blockIdx.x] = sqrtf(sum);
}

// The constants after `max_norm` are those of `scalars.adam_constants`. `matrices` is the
// bf16 copy of the first `decayed` weights; in float32 there is none.
extern "C" __global__ void adam(
    float* __restrict__ weights, float* __restrict__ grads, float* __restrict__ mean, float* __restrict__ variance,
    real* __restrict__ matrices, long long size, long long decayed, const float* __restrict__ norm, float max_norm,
    float mean_gain, float variance_gain, float rate, float unbias, float epsilon, float shrink) {
  const float clip = max_norm / fmaxf(*norm, max_norm);
  FOR_EACH(i, size) {
    const float grad = grads[i] * clip;
    const float first = mean[i] + mean_gain * (grad - mean[i]);
    const float second = variance[i] + variance_gain * (grad * grad - variance[i]);
    const float weight = weights[i] * (i < decayed ? shrink : 1.0f) - rate * first / (sqrtf(second * unbias) + epsilon);
    weights[i] = weight;
    if (BF16 && i < decayed) store(matrices + i, Pack{{weight}});
    mean[i] = first;
    variance[i] = second;
    grads[i] = 0;
  }
}
