version: 1
devices:
  - {name: local, gpu: 0}
  - {name: a100, slurm: {partition: gpu, gpu_model: a100}}
scopes: {iteration: iteration, warmup: 1}
workloads:
  - {name: detect, command: [detect, --fast], env: {MODE: a}, repeats: 3}
  - {name: batched, command: [detect, --batched], repeats: 3}
  - {name: train, trace: traces/run.nsys-rep, scopes: {iteration: 'Batch \d+'}}
comparisons:
  - {name: batching, before: detect, after: batched}
