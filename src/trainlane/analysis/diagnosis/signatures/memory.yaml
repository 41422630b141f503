# Keys are described in docs/reference/causes.md. Of two that match a line, the first counts.

- cause: shm-too-small
  retryable: false
  advice: >-
    /dev/shm is too small for the data loader or NCCL. Raise resources.shm (with Docker, --shm-size), or use fewer
    data loader workers.
  phrases:
    - insufficient shared memory  # PyTorch and Paddle data loaders
    - workers are out of shared memory
    - "is killed by signal: Bus error"
    - unable to write to file </torch_
    - unable to allocate shared memory
    - shared memory is insufficient  # MindSpore
- cause: shm-too-small
  phrases: [/dev/shm, posix_fallocate, shared memory]
  when: No space left|failed to extend|while creating shared memory segment|not enough (space|room)|too small
  unless: (?i)bytes available\. This will harm  # Ray falls back to /tmp
  in_warnings: true  # NCCL calls its errors warnings
- cause: shm-too-small
  phrases: [No space left on device]
  after: -shm-size|Nccl error|SemLock\(|_share_(fd|filename)_(cpu_)?\(|_new_using_fd|_share_memory\(
- cause: shm-too-small
  role: death
  phrases: [Signal 7 (SIGBUS), "exitcode: -7)", "return code = -7", "Caught signal 7", Bus error]
  advice: >-
    A process got SIGBUS, which in a container nearly always means that /dev/shm is full: raise resources.shm. The
    other cause is a memory-mapped file that was changed while it was read.

- cause: memlock-limit
  retryable: false
  in_warnings: true
  advice: >-
    RDMA could not pin memory, nearly always because the container's limit on locked memory is low (ulimit -l). Give
    the job the capability IPC_LOCK in its patch, or set LimitMEMLOCK=infinity for the node's container runtime.
  phrases: [ibv_reg_mr, ibv_reg_dmabuf_mr, ibv_create_cq, ibv_create_qp, ibv_create_srq, mlx5dv_devx_umem_reg]
  when: (?i)(NCCL WARN|error).*(Cannot allocate memory|max locked memory|ibv_reg_mr failed\s*$)
  unless: NCCL INFO|UCX +(WARN|DIAG)
- cause: memlock-limit
  role: hint
  in_warnings: true
  phrases: [RLIMIT_MEMLOCK is]
  explains: (?i)unhandled system error|ncclSystemError

- cause: host-oom
  retryable: false
  advice: >-
    The host or container ran out of RAM. Raise resources.memory, use fewer data loader workers, or load the model
    shard by shard. What is in /dev/shm counts against the same limit.
  phrases:
    - "DefaultCPUAllocator: can't allocate memory"
    - "DefaultCPUAllocator: not enough memory"
    - "Torch: not enough memory"
    - posix_memalign(&data  # older PyTorch
    - "[Errno 12]"
    - "fork: Cannot allocate memory"
    - Cannot allocate memory (12)
    - ArrayMemoryError
    - std::bad_alloc
    - OOMKilled
    - oom-kill  # the kernel and Slurm
    - oom_kill event
    - "Out of memory: Kill"
    - cgroup out of memory
    - out-of-memory handler
    - exceeded job memory limit
    - exceeded step memory limit
    - "PBS: job killed: mem"
    - "TERM_MEMLIMIT: job killed"
    - paging file is too small
    - node running low on memory  # Ray
    - RayOutOfMemoryError
    - "The node was low on resource: memory"
    - Fail to alloc memory of  # Paddle's CPU allocator
    - ArrowMemoryError
    - "cannot allocate memory for thread-local data"
  unless: (?i)cuda|rmm|ibv_|\b(may|might|could|possibl[ey]|potential)\b.{0,80}oom
- cause: host-oom
  phrases: [MemoryError]
  when: (^|[ \]])MemoryError(:|\s*$)
  unless: (?i)\b(cuda|[gnx]pu|device|except|raise)\b|ResourceExhausted|C\+\+ Traceback|MemoryError:\s+$
- cause: host-oom
  phrases: [": Out Of Memory"]
  when: "srun: error"
- cause: host-oom
  role: death
  phrases: ["is killed by signal: Killed"]
  advice: >-
    A data loader worker was killed while its parent lived, which is how the kernel frees RAM. Raise
    resources.memory, or use fewer workers and a lower prefetch factor.

- cause: device-oom
  retryable: false
  advice: >-
    The accelerator ran out of memory. Lower the micro-batch size or the sequence length, turn on activation
    recomputation, or shard the model further (ZeRO, FSDP, tensor or pipeline parallelism).
  phrases:
    - CUDA out of memory
    - HIP out of memory
    - NPU out of memory
    - XPU out of memory
    - PPU out of memory
    - MLU out of memory
    - MUSA out of memory
    - MPS backend out of memory
    - "error: out of memory"  # CUDA, HIP, Triton
    - "error:out of memory"  # CANN
    - "[CUDA]: out of memory"
    - CUDA_ERROR_OUT_OF_MEMORY
    - cudaErrorMemoryAllocation
    - CUBLAS_STATUS_ALLOC_FAILED
    - CUDNN_STATUS_ALLOC_FAILED
    - Out of memory error on  # Paddle: GPU, XPU, NPU
    - "error(2), out of memory"
    - XPUERR_NOMEM
    - no enough workspace
    - XDNN_NO_ENOUGH_WORKSPACE
    - OOM when allocating tensor  # TensorFlow, JAX
    - "RESOURCE_EXHAUSTED: Out of memory"
    - "RESOURCE_EXHAUSTED: Failed to allocate"
    - "torch.OutOfMemoryError:"
    - "cuda.OutOfMemoryError:"
    - EL0004  # CANN
    - Memory_Allocation_Failure
    - error code is 207001
    - "error code:207001"
    - error code is 207018
    - "error code:207018"
    - ACL_ERROR_RT_MEMORY_ALLOCATION
    - Malloc device memory failed  # MindSpore
    - memory isn't enough
    - Allocate continuous memory failed
    - Memory not enough
    - Out of Memory. Request memory size
    - out of device memory
    - No available memory for the cache blocks  # vLLM
    - less than desired GPU memory utilization
  unless: (?i)\b(if you|in case of|to avoid|retrying|skipping (this )?batch)\b.{0,60}out of memory|Out of memory error on CPU|allocate (more than 1EB|\d{7,}\.\d+ GiB)
- cause: device-oom
  phrases: [out of memory]
  when: (?i)cuda (failure|runtime error|error)|OutOfMemoryError:|bad_alloc.*cuda
  unless: node running low|allocate (more than 1EB|\d{7,}\.\d+ GiB)
  in_warnings: true
- cause: device-oom
  phrases: [Failed to CUDA calloc, Failed to CUDA malloc]  # NCCL
  in_warnings: true
- cause: device-oom
  role: hint
  phrases: ["ResourceExhaustedError:"]
- cause: null
  retryable: false
  role: echo
  phrases: [Tried to allocate]
  when: allocate (more than 1EB|\d{7,}\.\d+ GiB)
  advice: >-
    No model needs this much: the size is garbage, which a rank receives when a collective was aborted or the ranks
    call different ones. Check that all ranks make the same calls, and set TORCH_DISTRIBUTED_DEBUG=DETAIL.
