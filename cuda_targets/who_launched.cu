// Named as library kernels are: the name says nothing of who wanted it.
extern "C" __global__ void elementwise_128x1(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] = 1.0f; }
