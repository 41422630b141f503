- cause: hardware
  retryable: true
  lasting: true
  in_warnings: true
  advice: >-
    A device or its link is faulty. Run again on other nodes, and have this one checked (nvidia-smi -q, npu-smi info
    -t health, xpu-smi, dmesg) before it takes another job.
  phrases:
    - uncorrectable ECC error
    - ECC_UNCORRECTABLE
    - ECCUncorrectable
    - uncorrectable NVLink error
    - NVLINK_UNCORRECTABLE
    - NvlinkUncorrectable
    - "NVLink: fatal error"
    - over nvlink or a hardware error
    - fallen off the bus
    - GPU is lost
    - GPU_IS_LOST
    - Unable to determine the device handle for
    - GPU requires reset
    - RmInitAdapter failed
    - Hardware error from APEI
    - double bit ECC error
    - row remapping failure
    - has uncorrectable memory errors  # DCGM
    - "HW Exception by GPU node"  # ROCm
    - multi-bit ECC error  # Ascend
    - HBM MULTI BIT ECC
    - uncorrectable ECC, device
    - Device lost heartbeat
    - HCCS LINK ERROR
    - error code is 507055
    - error code is 507056
    - HBM ECC error
    - error code is 507053
    - error code is 507054
    - "error code:507053"
    - "error code:507054"
    - error code is 507010  # the device's scheduler lost its heartbeat
    - "error code:507010"
    - XPUERR_HBM_ECC  # Kunlunxin
    - XPUERR_HWEXCEPTION
  unless: (?i)(errors?|count|total|failure( occurred)?)\s*[:=]\s*(0|no|n/a)\s*$
- cause: hardware
  lasting: true
  phrases: [UCE error]
  when: (?i)\bUCE error  # not "reduce error"
- cause: hardware
  lasting: true
  in_warnings: true
  phrases: [Xid]
  # Xid 13, 31, 43 and 45 come from the program's own faults and from its being killed.
  when: \bS?Xid\b( \([^)]*\))?( error)?[:= ]+(48|6[1-4]|74|79|9[245]|109|119|12[0-3]|14[0-9]|154|[12]\d{4})\b
- cause: hardware
  in_warnings: true
  phrases: [Got completion, "Got CQE with error", IBV_WC_RETRY_EXC_ERR, transport retry counter exceeded, "error cqe", "cqe err"]
  when: (?i)(error|status)[ =:]+12\b|RETRY_EXC|retry counter exceeded|vendor err(or)?[ =]129|EI0013|cqe err(or)? status|cqe error|error cqe
  unless: Check whether  # the advice that CANN prints with a timeout
  advice: >-
    An InfiniBand or RoCE link stopped answering. Run again on other nodes, and have the ports, cables and switch
    between the two peers checked (ibstat, hccn_tool).
- cause: hardware
  phrases: [Transport retry count exceeded on, InfiniBand retry count between two]  # UCX, Open MPI
- cause: hardware
  in_warnings: true
  phrases: [Got async event, Got async error event, async fatal event]
  when: port error|catastrophic|device fatal

- cause: driver
  retryable: false
  advice: >-
    The node's driver does not match the runtime in the image. Use an image built for this driver, or have the
    driver upgraded.
  phrases:
    - driver on your system is too old
    - driver version is insufficient
    - cudaErrorInsufficientDriver
    - Driver/library version mismatch
    - unsupported display driver / cuda driver combination
    - CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    - forward compatibility was attempted on non supported HW
    - CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
    - compiled with an unsupported toolchain
    - CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    - API call is not supported in the installed CUDA driver
    - "unsatisfied condition: cuda>="
    - "NVRM: API mismatch"
    - does not match DSO version
    - CUDA driver is a stub library
    - Found no NVIDIA driver on your system
    - couldn't communicate with the NVIDIA driver
    - "libcuda.so.1: cannot open shared object"
    - "libascend_hal.so: cannot open shared object"
    - driver and firmware packages do not match
    - driver version does not match
    - hipErrorInsufficientDriver
    - error code is 507008  # CANN cannot read the chip's version from the driver
- cause: driver
  phrases: [system not yet initialized, SYSTEM_NOT_READY, cudaErrorSystemNotReady]
  advice: &fabric >-
    CUDA error 802: the node's Fabric Manager is not running, or its version is not the driver's. Have it started
    (systemctl status nvidia-fabricmanager), and run on other nodes until then.
- cause: driver
  in_warnings: true  # NCCL calls its errors warnings
  phrases: [Cuda failure]
  when: (?i)cuda failure (35|80[34]) |driver version is insufficient|unsupported display driver|forward compatibility
- cause: driver
  in_warnings: true
  phrases: [Cuda failure]
  when: (?i)cuda failure (802\b|'system not yet)
  advice: *fabric
- cause: driver
  advice: >-
    The toolkit's parts do not match each other or the framework. Use the vendor's image with the libraries that come
    with it, and check that LD_LIBRARY_PATH and CUDA_HOME name no second toolkit.
  phrases:
    - mismatches the version that was used to compile  # PyTorch's extensions
    - does not match the version torch was compiled with  # DeepSpeed
    - version of Cuda that does not match  # Apex
    - were compiled with different CUDA  # torchvision, torchaudio
    - cuDNN version incompatibility
    - CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH
    - CUDNN_STATUS_VERSION_MISMATCH
    - "undefined symbol: __nvJitLink"
    - "undefined symbol: nccl"
    - "undefined symbol: cublas"
    - "undefined symbol: cudnn"
  unless: (?i)compatible, accepting|skipping|falling back
- cause: driver
  advice: >-
    CANN's parts do not match each other, the driver or torch_npu. Install the toolkit and the operator package (OPP,
    kernels) of one release, which the node's driver supports, and source its set_env.sh.
  phrases:
    - Failed to verify the OPP
    - E30006
    - Package_Error_Verify_OPP
    - error code is 148049  # ASCEND_OPP_PATH is wrong
    - "undefined symbol: acl"
    - "undefined symbol: Hccl"
    - "undefined symbol: drv"
    - "undefined symbol: hal"
    - Failed to find function acl
# PyTorch only warns about the driver, and fails later on finding no device.
- cause: driver
  role: hint
  in_warnings: true
  phrases:
    - driver on your system is too old
    - driver version is insufficient
    - Driver/library version mismatch
    - unsupported display driver / cuda driver combination
    - forward compatibility was attempted on non supported HW
    - "Error 802: system not yet initialized"
    - The installed Paddle is compiled with CUDA
    - compatibility mode is UNAVAILABLE  # NGC images
  explains: (?i)no (cuda )?gpus|cuda|nccl|\bgpus?\b|bf16|modulo by zero|device (id|ordinal)

- cause: unsupported-kernel
  retryable: false
  phrases: [fused_attn, FusedAttention, cuDNN Frontend error, cudnn_frontend]
  when: CUDNN_BAC|cuDNN (Frontend )?[Ee]rror|CUDNN_STATUS|No (valid )?(execution plans?|engine configs?)
  advice: >-
    This cuDNN has no fused attention for these shapes; on a PPU it has none at all. Set NVTE_FLASH_ATTN=1 and
    NVTE_FUSED_ATTN=0 in the job's env, so that Transformer Engine uses FlashAttention.
- cause: unsupported-kernel
  phrases: [cublaslt_gemm.cu]
  when: "cuBLAS Error: (an |the requested functionality)|Unable to find (any )?suitable"
  advice: >-
    Transformer Engine asked for a matrix product in a combination of data types that this device's BLAS lacks, a
    known limit of the PPU. Train in bf16 or fp16 throughout, without FP8.
- cause: unsupported-kernel
  phrases: [unspecified launch fail, cublasLt ran into an error, CUBLAS_STATUS_NOT_SUPPORTED]
  after: bitsandbytes|igemm
  advice: >-
    The device lacks the int8 matrix product that bitsandbytes uses, a known limit of the PPU. Load the model in
    bf16 or fp16 instead of 8 bits.
- cause: unsupported-kernel
  phrases: [grouped_gemm, SparseAttention, cupy_backends]
  when: (?i)error.*(permute|sinkhorn|not.supported|not.implemented)|(permute|sinkhorn|SparseAttention).*not.supported|Error. \w+_NOT_SUPPORTED
  advice: >-
    This build lacks the operator. On a PPU, Grouped_Gemm has no permute or sinkhorn, ONNX Runtime no
    SparseAttention, and CuPy only part of the CUDA libraries: turn the feature off, and keep the versions that come
    with the vendor's image.
- cause: unsupported-kernel
  advice: >-
    The software has no kernel for this device, operator or data type. Use the vendor's image for this chip, keep
    the libraries that come with it, or choose another operator or precision.
  phrases:
    - no kernel image is available
    - NoKernelImageForDevice
    - CUDA_ERROR_NO_BINARY_FOR_GPU
    - hipErrorNoBinaryForGpu
    - invalid device function
    - device kernel image is invalid
    - Unsupported gpu architecture
    - CUBLAS_STATUS_NOT_SUPPORTED
    - CUBLAS_STATUS_ARCH_MISMATCH
    - CUDNN_STATUS_NOT_SUPPORTED
    - CUDNN_STATUS_ARCH_MISMATCH
    - unable to find an engine to execute this computation
    - No available kernel
    - No execution plans support the graph
    - No dot product attention backend is available  # Transformer Engine
    - No dot product attention support
    - or higher required for FP8
    - only supports Ampere GPUs or newer  # FlashAttention
    - No operator found for `memory_efficient_attention  # xformers
    - does not support bfloat16
    - requires .target sm_  # ptxas
    - Unable to find a valid cuDNN algorithm
    - Bfloat16 is only supported on GPUs
    - not supported in this architecture  # Triton
    - No supported Ops kernel and engine  # CANN
    - EZ3002
    - EZ3003
    - does not has any binary
    - Cannot find bin of op
    - Cannot find binary for op
    - not in libopapi.so
    - not implemented for DT_
    - Unsupported op [  # MindSpore
    - Unsupported op type list
    - Can not select a valid kernel info
    - Can not find any available kernel
    - Can not find any available operator info
    - There are no kernels which are registered  # Paddle
    - XDNN_NOT_IMPLEMENT
    - BKCL dont support
- cause: unsupported-kernel
  phrases:
    - "\" not implemented for '"
    - with arguments from the '
    - is not currently implemented for the
    - is not currently supported on the
    - does not have kernel for
    - The kernel with key
    - Unsupported input type encountered for
    - Select CPU operator
    - Select GPU operator
  when: "Error|ERROR|CRITICAL"
  unless: fall ?back to run on|'(Long|Int|Bool|Byte|Char|Float|Double|Meta)'  # a wrong type in the user's code
- cause: unsupported-kernel
  phrases: [not registered, unregistered]  # Paddle, MindSpore
  when: "Error: .*[Tt]he kernel "
- cause: unsupported-kernel
  role: hint
  in_warnings: true
  phrases: [is not compatible with the current PyTorch installation]
  explains: (?i)cuda error|cublas|cudnn|nccl
