requires: [gpu, pycuda, nvcc]
scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: gpu, iterations: 5, kernel_count: 5, transfer_count: 0, memset_count: 1}
  - {scope: iteration.add, stream_count: 1, kernels: {add_many: 5}}
