requires: [gpu, two_gpus, pycuda, nvcc, nccl]
gpus: 2
scopes: {iteration: iteration, warmup: 1}
expect:
  # Five iterations on each of two ranks. Rank 0 waits 20 ms in each.
  - {status: gpu, iterations: 10, straggler: 1}
  - scope: iteration.compute
    kernels: {spin: 10}
    cumulative_kernel_ns: {min: 199ms, max: 230ms}
  - scope: iteration.exchange
    kernel_count: 10
    wait_ns: {min: 90ms, max: 115ms}
