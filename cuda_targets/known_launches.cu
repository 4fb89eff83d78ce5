extern "C" __global__ void resize(float *values, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = i * 0.5f;
}

extern "C" __global__ void standardize(float *values, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] /= count;
}
