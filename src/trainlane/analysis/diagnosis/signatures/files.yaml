- cause: disk-full
  retryable: false
  lasting: true
  advice: >-
    A disk is full or over its quota. Free space (trainlane prune), keep fewer checkpoints, or move caches such as
    HF_HOME and TMPDIR to the volume; for the container's own disk, raise resources.ephemeral-storage.
  phrases:
    - No space left on device
    - No space left on disk
    - Disk quota exceeded
    - "[Errno 28]"
    - "[Errno 122]"
    - Not enough disk space
    - StorageFull
    - OutOfDiskError  # Ray
    - database or disk is full
    - "low on resource: ephemeral-storage"
    - ephemeral local storage usage exceeds
    - 设备上没有空间
    - 超出磁盘限额
  unless: (?i)/dev/shm|</torch_|shared memory|inotify
- cause: disk-full
  role: hint
  phrases: [PytorchStreamWriter failed writing file, unexpected pos, Not enough free disk space]
  in_warnings: true
  explains: PytorchStreamWriter failed writing|unexpected pos \d+ vs|file write failed

- cause: missing-module
  retryable: false
  advice: >-
    The image lacks a package. Install it in the image or at the start of the command, or put your code on
    PYTHONPATH. On a PPU, keep the image's own builds of vLLM, xformers, CuPy, Grouped_Gemm, Transformer Engine,
    ONNX Runtime and cutlass.
  phrases: [No module named, "ModuleNotFoundError:", "PackageNotFoundError:", "DistributionNotFound:"]
  when: '(^|[:\]>)|] ?|^E?\s+)([\w.]+\.)?(ModuleNotFoundError|ImportError|PackageNotFoundError|DistributionNotFound):|python[\d.]*: (No module|Error while finding)'
  unless: (?i)(failed|unable|could not|cannot) (to )?(import|load).*(ModuleNotFound|Import)Error|skipping|falling back
- cause: missing-module
  phrases: [No module named]
  after: 'Error: Failed to import .*\n.*No module named.*\Z'  # Transformers gives the reason on the next line
- cause: missing-module
  phrases: [EC0010, Failed to import Python module, Failed to init tbe, Failed to initialize TeConfigInfo]
  advice: >-
    CANN cannot import a Python module that its compiler needs. Source the toolkit's set_env.sh, add to PYTHONPATH
    instead of replacing it, and install the packages that CANN asks for in this Python.
- cause: missing-module
  phrases: ["ImportError:"]
  when: (?i)not (be )?installed|not found in your environment|requires? (the )?.{0,60}(library|package|`)|pip install|please install
  unless: cannot import name
- cause: missing-module
  phrases: [not installed, not being installed, module is not found, make sure you have, is required to load C++ extensions]
  when: (?i)\w(Error|Exception):.*(installed|module is not found|Ninja)
  unless: (?i)installed (with|correctly|properly)|driver|[TK][ye][py]e?Error
- cause: missing-module
  phrases: [cannot open shared object file]
  when: ImportError|OSError|error while loading shared libraries
  unless: libcuda\.so|libascend_hal|ignored
  advice: >-
    A shared library is not in the image, or not on LD_LIBRARY_PATH. On Ascend, source
    /usr/local/Ascend/ascend-toolkit/set_env.sh before the command.

- cause: missing-file
  retryable: false
  advice: >-
    A file or folder is not there. Check the path, that the input is listed under models, datasets or code, and
    that every node can see it: only the volume is shared.
  phrases: ["FileNotFoundError:", "NotADirectoryError:", "DatasetNotFoundError:", "LocalEntryNotFoundError:", "MissingConfigException:"]
  # Without a path, or with one of these, it is a data loader tidying up after another failure.
  unless: No such file or directory\s*$|/dev/shm/[^/]*$|/pymp-|/torchelastic_|\bexcept\b
- cause: missing-file
  phrases: [No such file or directory, 没有那个文件或目录]
  when: "can't open file|(IO|OS|Runtime|Value|Safetensor|NotFound)Error: "
  unless: shared object|/dev/shm|</torch_|fatal error|\.triton
- cause: missing-file
  phrases:
    - does not appear to have a file named  # Transformers
    - no file named
    - is not a local folder and is not a valid model identifier
    - Incorrect path_or_model_id
    - Repo id must be in the form  # a local path that is not there is taken for a hub's name
    - Can't load the configuration of
    - Can't load tokenizer for
    - .idx and .bin files cannot be found  # Megatron
    - Cannot open file  # Paddle
  when: "Error: "
- cause: missing-file
  phrases: [not exist, doesn't exist, not found, is not a directory, is not a file, Can't find, Cannot find, Could not find, file missing]
  when: (?i)((\b|OS|IO|Value|Runtime|Assertion|NotFound)Error|\bException):.*(\b(file|path|dir|directory|folder|checkpoint|ckpt)s?\b|_(file|path|dir)\b|[ '"`]\.{0,2}/\w+| \w+/\S+\.\w+ )
  unless: (?i)\b(key|column|attribute|operator|module|variable|parameter|echo)\b|\.(cc|cpp|h):\d+\)?\s*$
- cause: missing-file
  role: hint
  phrases: ["Dataset does not exist:"]  # Megatron prints this and goes on with None
  explains: NoneType
- cause: missing-file
  role: hint
  phrases: [": No such file or directory"]
  when: '(^|\s)(\S*sh|\S+\.sh|cd|cat|cp|source|tar): '
  unless: \.triton|bashrc

- cause: null
  retryable: false
  role: hint
  advice: No such program is on PATH. Check its spelling, and that the job's image has it, or this machine in a local run.
  phrases: [": command not found", unable to launch the specified application]

- cause: nan-loss
  retryable: false
  advice: >-
    The loss became NaN or infinite. Lower the learning rate or lengthen its warm-up, clip gradients, prefer bf16 to
    fp16, and look at the data of that step.
  phrases: [nan, inf]
  in_warnings: true  # most frameworks log their steps as INFO
  when: (?i)(?<![a-z])loss(es)?['"]?( is|\s?[:=]|\s)\s*['"\[(]{0,2}(tensor\(\[?)?[-+]?(nan|inf(inity)?)\b(?![-_/]| (check|detect))
  unless: (?i)(best|min|max|lowest|initial|prev\w*|eval\w*|val\w*|test)[_ /]?loss(es)?\W{1,4}(nan|inf)|\bif\b.*loss|Epoch\(val\)
- cause: nan-loss
  phrases:
    - found NaN in local  # Megatron
    - found Inf in local
    - Unexpected result nan
    - Unexpected result inf
    - loss scale already at minimum  # DeepSpeed
    - Minimum loss scale reached  # fairseq
    - loss become infinite or NaN  # MMDetection
    - Loss became infinite or NaN  # Detectron2
    - Training has diverged
    - Loss contains inf or nan  # PaddleNLP
    - There are NAN or INF  # Paddle
    - Invalid loss, terminating training  # MindSpore, Keras
    - returned nan values in its
    - NaN loss during training
    - NanLossDuringTraining
    - non-finite loss
    - NaN or Inf loss
    - NaN loss detected
    - NaN detected in loss
    - gradients are Nan/Inf
- cause: nan-loss
  phrases: [loss]
  when: (?i)\w(Error|Exception):.*(\b(nan|inf|not finite|infinite)\b.{0,30}loss|loss.{0,30}\b(nan|inf|not finite|infinite)\b)
  unless: (Type|Key|Attribute|Name)Error
- cause: nan-loss
  phrases: ["number of nan iterations:"]  # Megatron leaves a NaN loss out of the line
  in_warnings: true
  when: "nan iterations: +[1-9]"
- cause: nan-loss
  phrases: ["'grad_norm': nan", "'grad_norm': 'nan'"]
  when: "'loss': '?0(\\.0)?'?,"  # the Trainer prints a NaN loss as 0
