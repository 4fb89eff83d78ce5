# What to try. In a table of patterns, the first that fits wins.

# A signature names a cause more exactly than a finding's code does. `confirm` marks one that a trace can only suggest.
# `title` replaces the code's in the headline.
signatures:
  loader_workers:
    next_step: >-
      The loader's workers do not keep up. Make each sample cheaper to load (cache it, or decode on the GPU), or raise
      their number if cores are free. If the waits come as each epoch begins, set `persistent_workers=True`.
  loader_without_workers:
    next_step: Give the DataLoader `num_workers`, so that it loads while the GPU works.
  loader_in_bursts:
    next_step: Give the loader more workers, or make each sample cheaper to load. Prefetching more will not be enough.
    confirm: change the number of workers, and see whether the time between bursts changes with it
  loader_between_steps:
    next_step: Load in worker processes, ahead of the loop, and make each sample cheaper to load.
    confirm: put an NVTX range around fetching the next batch
  host_detour:
    next_step: >-
      Do that step on the GPU, or look for an operator that falls back to the CPU. If it must stay on the host, give it
      more cores, or work on it in parts while the GPU goes on.
  polling:
    next_step: >-
      Polling is a sync too. Wait less often or later: queue the next work first, and read results back in batches.
  blocking_launches:
    next_step: Each launch returns only when its kernel has ended. Unset CUDA_LAUNCH_BLOCKING, and detach any debugger.
    confirm: print CUDA_LAUNCH_BLOCKING from inside the program
  allocator_retries:
    next_step: >-
      Lower the peak of memory, as with a smaller batch or activation checkpoints, or lessen fragmentation
      (`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` in PyTorch).
  emptied_cache:
    next_step: Keep the memory from step to step. Remove `empty_cache()` from the loop, or take the buffers from a pool.
  recompiling:
    next_step: >-
      The program compiles again and again. Look for shapes or constants that change, and pad them or mark them as dynamic.
    confirm: run with `TORCH_LOGS=recompiles`, `JAX_LOG_COMPILES=1` or your compiler's equivalent
  autotuning:
    title: Autotuning
    next_step: >-
      The search runs for each new shape. Pad the inputs to a few shapes, or turn the search off
      (`torch.backends.cudnn.benchmark = False` in PyTorch; fewer `key` arguments in Triton).
  collector_pauses:
    next_step: Call `gc.freeze()` after start-up, or disable the collector and collect at a time that you choose.
    confirm: time the collections with `gc.callbacks`, or run once with `gc.disable()`
  cpu_quota:
    next_step: Hold the thread pools to the container's share of cores (`OMP_NUM_THREADS`), or raise its CPU limit.
    confirm: watch `nr_throttled` in the container's `cpu.stat`
  gil:
    next_step: Move the other thread's work to another process, or into code that releases the GIL.
    confirm: capture with nsys's `--trace=python-gil`
  default_stream:
    title: Default stream as a barrier
    next_step: >-
      Take that work off the default stream, and order it with events. Or make the other streams non-blocking
      (`cudaStreamNonBlocking`).
  copy_engine:
    title: Shared copy engine
    next_step: >-
      Issue the small copy before the large one, or split the large one into pieces. Another stream will not help:
      copies in one direction share an engine.
  page_faults:
    title: Page faults
    next_step: Prefetch with `cudaMemPrefetchAsync`, or use device memory and explicit copies.
  page_ping_pong:
    title: Page faults
    next_step: >-
      Keep the host from touching the pages between kernels. Copy out only what the host needs, or move the pages
      in one piece with `cudaMemPrefetchAsync`.
  round_trips:
    next_step: Keep that data on the device from one step to the next, and copy it back only when the host needs it.
    confirm: check that the upload is of the data that was just downloaded
  misaligned:
    title: Tensor cores starved
    next_step: Pad the odd dimension, which is often a vocabulary's size, to a multiple of 64.
  time_sliced:
    next_step: >-
      Give each process a GPU of its own: check `CUDA_VISIBLE_DEVICES`, and that each rank selects its device. If they
      must share one, batch their work in one process, or use MPS.
  unseen_neighbour:
    next_step: Run on a GPU that nothing else uses.
    confirm: list the GPU's processes with `nvidia-smi` during the run
  uneven_stages:
    next_step: Move work from the heaviest stage to the others, as by splitting the layers elsewhere.
    confirm: capture with an NCCL that writes NVTX payloads, so that each send is matched with its receive
  slowing_clocks:
    next_step: Look at the GPU's clocks, temperature and power limit. For a benchmark, lock the clocks.
    confirm: run `nvidia-smi -q -d CLOCK,PERFORMANCE` late in the run

calls:  # by CallKind
  ALLOCATION: &allocations Allocate once and reuse the buffers, or take them from a pool that keeps its memory.
  MAY_WAIT: *allocations
  MODULE_LOAD: Code is loaded again and again. Keep the modules, and find what makes the program compile anew.
  CODE_LOADING: &questions Make this call once, and keep its result.
  SET_UP: *questions
  GRAPH_BUILDING: Instantiate the graph once, and update it in place (`cudaGraphExecUpdate`).
  COPY: Copy fewer and larger pieces.
  LAUNCH: The launch calls themselves are slow. Launch fewer and larger kernels.

os_calls:
  '^((p|f)?(read|write|open|close|sync|flush|stat|get[sc]|put[sc])|mmap|[lx]*stat)': >-
    The host waits for files. Use faster storage or fewer, larger requests, and keep them off this thread.
  '^(nano|u|clock_nano)?sleep': The host sleeps. Remove the sleep, or wait for the event itself.
  '^(recv|send|accept|connect)': The host waits for the network. Keep more requests in flight, or put the server under more load.
  '^(fork|wait(pid|id|[34])?$|system|popen)': The host starts or awaits child processes. Keep them running.
  '^(p?poll|epoll|p?select|sem_|pthread_|futex)': >-
    The host waits for another thread or process, or for input. Make the producer faster, or let it run further ahead.

start_up:  # by purpose
  creating the context: Keep the process alive between jobs.
  loading code: Load code while other set-up runs, and ship it built for this GPU, so that none is compiled.
  first launches: Each kernel is loaded at its first launch. Leave the first pass out of any timing.
  compiling: Keep the compiler's cache between runs, and leave the first pass out of any timing.
  allocating: Allocate or pin less, or do it while other set-up runs.
  starting a library: Start the library once, and leave that out of any timing.

exposed_communication:  # by library, unless one of the later cases applies
  NCCL: >-
    Overlap the collectives with compute on another stream, or send fewer and larger messages, or a smaller data type.
    Check with NCCL_DEBUG=INFO that NCCL uses the fastest links.
  MPI: >-
    Send less, or use MPI's non-blocking calls to overlap the messages with kernels. If the data is on the GPU, a
    CUDA-aware MPI can send it from there.
  collective kernels: Overlap the collectives with compute, or send less.
  each_micro_batch: >-
    Gradients are reduced in every micro-batch. Reduce them only in the last micro-batch before the optimiser runs
    (`no_sync()` in PyTorch).
  ranks_missing: >-
    Analyse all ranks together, to see whether one is late. If none is, overlap the collectives with compute.
  ranks_missing_in_nccl: >-
    Analyse all ranks together, to see whether one is late. If none is, overlap the collectives with compute.
    NCCL_DEBUG=INFO shows whether NCCL fell back to sockets.
  unmatched: >-
    To learn whether a rank is late, capture all ranks over the same steps; `communication.unknown_because` in
    analysis.json says what is missing. If none is late, overlap the collectives with compute.

# For the heaviest kernel, if it is a library's. Patterns are for its category, a space, and its name.
library_kernels:
  indexing_backward_kernel: >-
    The gradient of `x[index]` adds equal indices one after another. Try `index_select` or an embedding, which add them
    in parallel.
  '^attention .*(fmha_cutlass|efficient)': >-
    This is the fallback for attention. Find what keeps FlashAttention or cuDNN from being chosen, such as a mask.
  '^attention ': >-
    The kernel is a library's, so give it less to do: shorter or packed sequences, a sliding window, or a lower
    precision. A newer version of the library may suit this GPU better.
  '^gemm .*gemv': >-
    The kernel multiplies a matrix by one vector, and waits for memory. Use a larger batch, or a smaller data type.
  '^(gemm|convolution) ': >-
    The kernel is a library's, and likely as fast as its shapes allow. Look for a lower precision, larger shapes in
    multiples of 64, or less work.
  '^(elementwise|normalization|reduction|softmax|indexing) ': >-
    The kernel is a library's, and mostly moves data. Fuse it with its neighbours, or use a smaller data type.
  '^optimizer ': The kernel is a library's. Use the fused optimiser if you do not already, or step less often.
  '': The kernel is a library's. Call it less often or on less data, or look for another algorithm.

small_grids:  # the same
  '^attention ': >-
    Attention has a block for each head and sequence. Use a kernel that splits the context over blocks (split-KV), or a
    larger batch.
  '': Split the work over more blocks, or batch more into a launch.
