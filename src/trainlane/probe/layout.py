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
TRANSFERS = " transfers"  # there, after a group's name: the line has its sends and receives
STACKS = "stacks.json"
# The step hook's folder there. Each training of each rank has RANK-TIME-PID, with these two suffixes.
STEP_FOLDER = "steps"
FACTS = ".facts"  # JSON
STEPS = ".steps"  # step N is the Nth record; one that was lost is all zeros

# When the step ended, its number and its flags; its seconds, loss and gradient norm; its samples, tokens, and
# tokens without padding. Seconds and counts are 0 where they are not known.
STEP_RECORD = "<dIIfffIII"
STEP_BYTES = 40
# A node's own disk holds the file in parts, STEPS.NUMBER, until they are moved.
SEGMENT_BYTES = 4096 * STEP_BYTES
HAS_LOSS, HAS_GRAD_NORM, SKIPPED, PAUSED = 1, 2, 4, 8

# In an attempt's folder, for `node_check`. It holds PACKAGE and SETTINGS too.
CHECK_FOLDER = "node-check"
CHECK_PASSED = "passed"  # from the train step: the command may start
# There, after a node's rank:
CHECK_BEGAN = ".began"
CHECK_RESULT = ".result"

# Set for an explained job only: the step after which it is ended.
EXPLAIN_VARIABLE = "TRAINLANE_EXPLAIN_STEPS"
# In an attempt's folder. Ranks write here themselves, since an explained job may wait for the volume.
EXPLAIN_FOLDER = "explain"
# There, after RANK-PID, each of JSON: the first pass's fingerprints, the first NaN, and why a rank gave up.
LAYERS, NONFINITE, UNWATCHED = ".layers", ".nonfinite", ".unwatched"
BUSY = ".busy"  # while a file there has this suffix, a rank has more to write, and the job is not ended

TRACED_STEPS = 3  # the last ones of an explained job

# In an attempt's folder. Each request has a name, and each rank that takes it writes NAME-RANK and a suffix.
TRACE_FOLDER = "traces"
TRACE_REQUEST = "trace-request"  # JSON. A sampler copies it to its node when REQUEST changes
EXPLAIN_TRACE = "explain"  # the name of an explained job's own
TRACE, TRACE_STATE = ".json", ".state"
# Instants in a trace of ours: a step has ended, a forward pass begins, a backward pass has ended.
MARK = "trainlane::"
STEP_MARK, FORWARD_MARK, BACKWARD_MARK = MARK + "step", MARK + "forward", MARK + "backward"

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
