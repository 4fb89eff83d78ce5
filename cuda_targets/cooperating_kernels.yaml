requires: [gpu, pycuda, nvcc]
scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: gpu, iterations: 5, kernel_count: 12, memset_count: 6, transfer_count: 1}
  # A kernel that gave up would have taken 500 ms.
  - {scope: iteration.exchange, kernels: {take_turns: 10}, stream_count: 2, projected_ns: {min: 1, max: 450ms}}
