# What `gpuledger validate` runs: every CUDA target, with call stacks and metrics too.
version: 1

workloads:
  - {name: cpu_only, builtin: cpu_only}
  - name: known_launches
    builtin: known_launches
    metrics: [{scope: preprocessing.resize, replay: kernel, launch_count: 3}]
  - {name: known_transfers, builtin: known_transfers}
  - {name: overlapping_kernels, builtin: overlapping_kernels}
  - {name: many_copies, builtin: many_copies, repeats: 3}
  - {name: one_copy, builtin: one_copy, repeats: 3}
  - {name: tiny_kernels, builtin: tiny_kernels, repeats: 3}
  - {name: fused_kernel, builtin: fused_kernel, repeats: 3}
  - name: who_launched
    builtin: who_launched
    # Only here, since stacks need CPU sampling, which not every workstation permits.
    expect: [{stack_frames: {elementwise_128x1: PyEval}}]
  - {name: device_launch, builtin: device_launch}
  - name: cooperating_kernels
    builtin: cooperating_kernels
    metrics: [{scope: exchange, replay: app-range, launch_count: 2}]
  - {name: late_rank, builtin: late_rank}

  # Pairs: NAME has a fault, and NAME_fixed does not. gpuledger/commands/pairs.py says what predicts each gain.
  - {name: needless_sync, builtin: needless_sync}
  - {name: needless_sync_fixed, builtin: needless_sync, env: {FIXED: 1}}
  - name: pageable_copies
    builtin: pageable_copies
    expect: &pageable [{scope: iteration.upload, transfers: [{direction: HtoD, src_memory: pageable, count: 36}]}]
  - name: pageable_copies_fixed
    builtin: pageable_copies
    env: {FIXED: 1}
    expect: &pinned [{scope: iteration.upload, transfers: [{direction: HtoD, src_memory: pinned, count: 36}]}]
  - name: capped_kernel
    builtin: capped_kernel
    expect: [{scope: iteration.longer, cumulative_kernel_ns: {min: 239ms, max: 275ms}}]
  - name: capped_kernel_fixed
    builtin: capped_kernel
    env: {FIXED: 1}
    expect: [{scope: iteration.longer, cumulative_kernel_ns: {min: 59ms, max: 69ms}}]
  - name: tiny_launches
    builtin: tiny_launches
    expect: [{scope: iteration.add, kernel_count: 6000, graph_count: 0}]
  - name: tiny_launches_fixed
    builtin: tiny_launches
    env: {FIXED: 1}
    expect: [{scope: iteration.add, kernel_count: 0, graph_count: 12}]
  - {name: torch_item, builtin: torch_item, expect: [{scope: iteration, transfer_count: 60}]}
  - {name: torch_item_fixed, builtin: torch_item, env: {FIXED: 1}, expect: [{scope: iteration, transfer_count: 12}]}
  - {name: torch_pageable, builtin: torch_pageable, expect: *pageable}
  - {name: torch_pageable_fixed, builtin: torch_pageable, env: {FIXED: 1}, expect: *pinned}

comparisons:
  - {name: batching, before: many_copies, after: one_copy, fail_on: [time, transfer_count, transfer_bytes]}
  - {name: fusion, before: tiny_kernels, after: fused_kernel, fail_on: [time, kernel_count]}
