requires: [gpu, pycuda, nvcc]
scopes: {iteration: iteration, warmup: 1}
expect:
  # Five iterations: each 20 ms cumulative, and 10 ms or 20 ms projected.
  - {status: gpu, iterations: 5, kernel_count: 22, transfer_count: 0}
  - scope: iteration.overlapped
    kernels: {spin: 10}
    stream_count: 2
    cumulative_kernel_ns: {min: 99ms, max: 115ms}
    projected_ns: {min: 49ms, max: 65ms}
    gpu_busy_ns: {min: 49ms, max: 65ms}
  - scope: iteration.serial
    kernels: {spin: 10}
    stream_count: 1
    cumulative_kernel_ns: {min: 99ms, max: 115ms}
    projected_ns: {min: 99ms, max: 120ms}
