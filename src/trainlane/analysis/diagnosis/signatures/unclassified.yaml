# Broad error classes. The file's name sorts last, so that any more exact signature takes a line first.

# torch_npu ends each error with ERRmmccc: the module (00 PTA, 01 OPS, 02 DIST, 03 GRAPH, 04 PROF) and the class.
# Source: torch_npu/utils/_error_code.py. ERR99999 only says that the program raised an exception of its own.
- cause: device-oom
  phrases: [ERR00006, ERR01006, ERR02006, ERR03006]  # memory error
- cause: unsupported-kernel
  phrases: [ERR00007, ERR01007, ERR02007, ERR03007]  # feature not supported
- cause: collective-timeout
  role: wait
  phrases: [ERR00011, ERR01011, ERR02011]  # timeout error
- cause: null
  retryable: false
  role: hint
  phrases: [ERR0]
  when: \bERR0\d00[1-4]\b  # an invalid parameter, type, value or pointer
  advice: torch_npu refused an argument. Fix the call that the lines before this one name.
- cause: null
  retryable: false
  role: hint
  phrases: [ERR0]
  when: \bERR0\d0(08|09|10|12)\b  # not found, unavailable, a failed system call, no permission
  advice: >-
    torch_npu could not get a resource. Check that the container has the devices and the driver's folders, that
    set_env.sh was sourced, and that CANN is the version that this torch_npu needs.
- cause: null
  retryable: false
  role: hint
  phrases: [ERR0]
  when: \bERR0\d(005|100|200|300)\b  # an internal error, or a failed call of ACL, HCCL or GE
  advice: >-
    A call into CANN failed. Its reason follows this line, or is in ~/ascend/log. ASCEND_LAUNCH_BLOCKING=1 makes the
    traceback show the operator at fault.

# nccl-tests, and the tests of other collective libraries that copy it.
- cause: null
  retryable: false
  phrases: [Out of bounds values, check result failed]
  when: FAILED|check result failed
  advice: >-
    The collective gave wrong values. Test pairs of devices and nodes to find the link at fault, and check that PCIe
    ACS and the IOMMU are off, or try NCCL_P2P_DISABLE=1.
- cause: null
  retryable: false
  role: death
  phrases: [CCL failure, Test CUDA failure, Test HIP failure, interface return err]
  when: 'failure \S+:\d+ |interface return err'
  advice: >-
    The collective test failed. Run it with NCCL_DEBUG=INFO (on Ascend, read ~/ascend/log): the first warning before
    this line gives the reason.
- cause: null
  retryable: false
  role: hint
  phrases: [Test failure, Avg bus bandwidth]
  when: 'pid \d+: Test failure|bandwidth.*FAILED'
  advice: The collective test failed. Run it with NCCL_DEBUG=INFO, and read the first warning.

# An error that nothing above knows, printed without a traceback.
- cause: null
  retryable: false
  role: hint
  phrases: ["Error: ", "what():  ", ": error: "]
  when: '(^\s*|[:\]] )([\w.]+Error|what\(\)|\S+\.py: error): '
  advice: The program stopped with an error that is no known fault of the platform.
