# Faults of storage and of remote services that usually pass by themselves.

- cause: storage-error
  retryable: true
  advice: >-
    The file system failed a read or a write, as a network mount does during a failover or when another node
    replaces an open file. Run again. If it repeats, keep caches that every rank writes (TRITON_CACHE_DIR,
    TORCH_EXTENSIONS_DIR, HF_HOME) on the node's own disk, and have the mount checked.
  phrases:
    - Stale file handle
    - Stale NFS file handle
    - StaleNetworkFileHandle  # Rust: safetensors, tokenizers
    - 过旧的文件句柄
    - 失效文件句柄
  unless: (?i)\bretry|\bignor
- cause: storage-error
  phrases:
    - Input/output error
    - Remote I/O error
    - Transport endpoint is not connected  # a FUSE mount whose daemon has died
    - Cannot send after transport endpoint shutdown  # Lustre, after it evicts a client
    - "[Errno 112] Host is down:"  # SMB
    - 输入/输出错误
  when: '\w(Error|Exception): |os error \d|(^|\s)(\S*sh|cat|cp|mv|ls|tar|mkdir): '
  unless: (?i)\bretry|\bignor|gloo|nccl|ibv_|socket|\btty|av\.error

# A rollout or inference server is part of the job, and a failure of its own explains more than this does.
- cause: null
  retryable: false
  role: death
  advice: >-
    A server that the job calls, such as its rollout server, answered with an error. Its own log has the reason, which
    is often that it ran out of memory.
  phrases: [Internal Server Error, "Error code: 500", "failed: 50"]
  when: '\w(Error|Exception): .*(?i:server \d+ failed|vllm|sglang|rollout|request failed|/generate|/infer|/update_|completions|Error code: 500)'

- cause: download-error
  retryable: true
  advice: >-
    A hub or an object store was overloaded, or limited the rate of requests. Run again. To avoid it, list the model
    or data under models or datasets, so that it is staged once and no rank downloads it.
  phrases:
    - 429 Client Error  # requests
    - 408 Client Error
    - " Server Error: "
    - Client error '429  # httpx
    - Server error '5
    - HTTP Error 429  # urllib
    - HTTP Error 50
    - Too Many Requests
    - Bad Gateway
    - Service Unavailable
    - Service Temporarily Unavailable
    - Gateway Time-out
    - Gateway Timeout
    - Internal Server Error
    - too many 429 error responses  # urllib3
    - too many 50
    - "An error occurred (SlowDown)"  # S3
    - "An error occurred (ServiceUnavailable)"
    - "An error occurred (InternalError)"
    - "An error occurred (RequestTimeout)"
    - "An error occurred (50"
    - Please reduce your request rate
    - oss2.exceptions.ServerError
  when: '\w(Error|Exception|Unavailable)(\(\w+\))?: |\b429 Too Many Requests(:| for url)'
  # A server on the node itself is part of the job, and its errors are the job's own.
  unless: &handled (?i)\bretrying\b|(server \d+|request) failed:.50|:\d+/(generate|infer|update_|v1/(chat/)?completions)|^(?!.*(http|url|hub|occurred)).*(vllm|sglang|rollout)|Error code:.500|retry loop|thrown while requesting|wandb|swanlab|//(localhost|127\.|0\.0\.0\.0)|host='(localhost|127\.)|\b(40[0-7]|501) (Client|Server) Error|'status'. 4
- cause: download-error
  phrases:
    - Read timed out
    - Read timeout on endpoint URL
    - The read operation timed out
    - httpx.ReadTimeout
    - FSTimeoutError
    - "Connection broken: "
    - Connection aborted.
    - IncompleteRead(
    - Remote end closed connection without response
    - peer closed connection without sending complete message body
    - Server disconnected
    - Response payload is not completed
    - Connection was closed before we received a valid response
    - CAS service error  # the Hugging Face Hub's Xet storage
    - "Consistency check failed: file should be of size"
  when: '\w(Error|Timeout|Disconnected|IncompleteRead)(: |\s*$)'
  unless: *handled
  advice: >-
    A download broke off or timed out. Run again. To avoid it, list the model or data under models or datasets, so
    that it is staged once and no rank downloads it.
