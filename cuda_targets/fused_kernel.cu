extern "C" __global__ void add_many(float *values, int times) {
    float value = values[threadIdx.x];
    for (int step = 0; step < times; ++step) value += 1.0f;
    values[threadIdx.x] = value;
}
