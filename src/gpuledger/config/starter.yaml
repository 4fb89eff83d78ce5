# yaml-language-server: $schema=config.schema.json
# Run with `gpuledger run`. Reports appear in results/. Paths start at the project's folder.
version: 1

scopes: {find_iterations: true}           # for workloads that name no `iteration` range

devices:
  - {name: local, gpu: 0}                 # the index that `nvidia-smi -L` shows
  # - name: a100                          # run with: gpuledger run --executor slurm --jobs 8
  #   expect_gpu: A100                    # fail rather than mislabel
  #   setup: [module load cuda]
  #   slurm: {partition: gpu, gpu_model: a100, time_limit: 30m}

workloads:
  # Two of gpuledger's own, to try the set-up. Remove them once yours runs.
  - {name: cpu_only, builtin: cpu_only}
  - {name: example, builtin: synthetic_example}

  # - name: detect
  #   command: [python, detect.py]        # no shell reads this
  #   sources: [kernels/]                 # by default, an edit to any file of the project captures again
  #   repeats: 3                          # a verdict on time needs several runs a side
  #   unprofiled: true                    # also time it without nsys
  #   scopes: {iteration: 'frame \d+', warmup: 1}    # the NVTX range that is one iteration

  # - name: sweep
  #   command: [python, detect.py, --batch, '{batch}']
  #   parameters: {batch: [1, 8, 32]}     # a variant for each
  #   items: '{batch}'                    # the work of one iteration, for throughput

  # - name: serve
  #   command: [python, server.py]
  #   ready: {log: listening on}          # or {url: ...} or {command: [...]}
  #   load: [python, client.py]           # the server is captured while this runs

  # - name: train
  #   trace: traces/run.nsys-rep          # a capture that you already have

# comparisons:
#   - {name: pr, workload: detect, against: main, fail_on: [time+5%]}    # or `before` and `after`, for two workloads
