requires: [gpu, pycuda]
scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: gpu, iterations: 5, kernel_count: 0, transfer_count: 5}
  - scope: iteration.read boxes
    transfers:
      - {direction: DtoH, dst_memory: pageable, count: 5, bytes: 24000}
