requires: [gpu, pycuda]
scopes: {iteration: iteration, warmup: 1}
expect:
  # Five iterations of 1, 2, 3, 4 and 5 MiB.
  - {status: gpu, iterations: 5, kernel_count: 0, transfer_count: 25, transfer_bytes: 78643200, memset_count: 5}
  - scope: iteration.pageable
    cumulative_transfer_ns: {min: 1}
    transfers:
      - {direction: HtoD, src_memory: pageable, dst_memory: device, count: 5, bytes: 5242880}
      - {direction: DtoH, src_memory: device, dst_memory: pageable, count: 5, bytes: 10485760}
  - scope: iteration.pinned
    stream_count: 1
    transfers:
      - {direction: HtoD, src_memory: pinned, dst_memory: device, count: 5, bytes: 15728640}
      - {direction: DtoH, src_memory: device, dst_memory: pinned, count: 5, bytes: 20971520}
  - scope: iteration.device
    memset_count: 5
    transfers:
      - {direction: DtoD, count: 5, bytes: 26214400}
