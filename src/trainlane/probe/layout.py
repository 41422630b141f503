"""The probe's shared names: of its files, of the vendors' tools and of a device's values."""

# In an attempt's folder. Each wrapper's sampler writes to FOLDER/STEM, where STEM.log is its log.
FOLDER = "probe"
CODE = "code"
PACKAGE = "_trainlane_probe"
SETTINGS = "settings.json"
REQUEST = "request"  # a number; every sampler answers a new one with STACKS

NODE = "node.json"
ARRIVALS = "arrivals"  # lines of "SIZE TIME": the log had this size at this time
SAMPLES = "samples.jsonl"
COLLECTIVES = "collectives.jsonl"
STACKS = "stacks.json"

# In an attempt's folder, for `node_check`. It holds PACKAGE and SETTINGS too.
CHECK_FOLDER = "node-check"
CHECK_PASSED = "passed"  # from the train step: the command may start
# There, after a node's rank:
CHECK_BEGAN = ".began"
CHECK_RESULT = ".result"

# Names a temporary folder on the node, where the hooks and the sampler meet. Training never waits for a NAS.
SCRATCH_VARIABLE = "TRAINLANE_PROBE_DIR"
# There, after a process's id:
ANNOUNCEMENT = ".announcement"  # lines of "KEY VALUE"
DUMP = ".dump"  # what faulthandler writes
ANSWER = ".answer"  # JSON, from the hook's thread

# Here, and not beside the parsers, so that checking a profile need not import those.
MONITORS = (
    *("nvidia-smi", "amd-smi", "rocm-smi", "npu-smi", "ppu-smi", "xpu-smi"),
    *("hy-smi", "mx-smi", "cnmon", "mthreads-gmi", "ixsmi"),
)
DEVICE_KEYS = (
    *("index", "name", "utilization_percent", "memory_used_mib"),
    *("memory_total_mib", "power_w", "temperature_c"),
)
