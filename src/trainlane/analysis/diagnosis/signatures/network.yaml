- cause: port-in-use
  retryable: true
  advice: >-
    Another process holds the port, often an earlier job on a node with host networking. Run again once it has
    ended, or choose another MASTER_PORT (on Ascend, HCCL_IF_BASE_PORT).
  phrases:
    - Address already in use
    - EADDRINUSE
    - EJ0003  # HCCL
    - Bind_IP_Port
    - have already been bound
    - Failed to bind the IP port
    - have been bound already
    - port is already in use
    - "[Errno 98]"
    - 地址已在使用
    - Only one usage of each socket address
  unless: (?i)tensorboard|jupyter|prometheus|dashboard|trying (port|another)|retry
- cause: port-in-use
  phrases: [EJ0001]
  when: last training process is running|Failed to initialize the HCCP

- cause: rendezvous
  retryable: true
  role: wait
  advice: >-
    The ranks could not reach each other at start-up. Check that every node started, that MASTER_ADDR resolves and
    its port is open, and that NCCL_SOCKET_IFNAME (GLOO_, HCCL_, BKCL_) names the right interface.
  phrases:
    - client socket has timed out  # PyTorch's store
    - client socket has failed to connect to any network address
    - connect() timed out
    - waiting for clients
    - Timed out initializing process group
    - /torchelastic/role_info/
    - RendezvousTimeoutError
    - RendezvousConnectionError
    - connection to the C10d store has failed
    - connectFullMesh failed
    - Unable to find address for  # Gloo
    - no socket interface found  # NCCL
    - "Bootstrap : no "
    - wait socket establish timeout  # HCCL
    - EI0006
    - Getting socket times out
    - Get_Socket_Timeout
    - Ranktable_Detect_Failed
    - get socket timeout
    - connected p2p timeout
    - Wait timeout for sockets recv
    - get qp status timeout
    - the connection failure between this device and
    - Failed to register and try to reconnect  # MindSpore
    - Failed to register the compute graph node
    - Topology build timed out
    - Cluster building timed out
    - Building networking for
    - total number of timed out node
    - Failed to fetch the unique id of the collective lib
    - "Error: DNS resolution failed"
    - ORTE was unable to reliably start  # Open MPI
    - ORTE does not know how to route
    - PRTE has lost communication
    - unable to complete a TCP connection
    - processes are unable to reach each other
    - Failed to resolve UCX endpoint
    - "ssh: connect to host"
    - "ssh: Could not resolve hostname"
    - Host key verification failed
    - Failed to connect to GCS  # Ray
    - Timed out while waiting for GCS
    - PjRT_Client_Connect  # JAX
    - Init::Wait_for_all_tasks_to_register
    - CoordinationService/RegisterTask
    - Timed out waiting for all nodes to call Connect
  unless: '^\s*(raise|except|class|from) |\]: +raise |github\.com'
- cause: rendezvous
  role: wait
  in_warnings: true
  phrases: [socketStartConnect, socketPollConnect, "Connect to ", "Call to connect returned"]
  when: NCCL.*(failed|exceeded)|socket(Start|Poll)Connect.*(failed|exceeded)
  unless: NCCL INFO
- cause: rendezvous
  role: wait
  in_warnings: true
  phrases: [Open MPI failed to TCP connect]
- cause: rendezvous
  role: wait
  phrases: [is setting up NCCL communicator and retr, is setting up HCCL communicator and retr]  # spelled two ways
- cause: rendezvous
  role: wait
  phrases: [HcclCommInit]
  when: error code is (9|11|12)\b  # a timeout, a failed connection
- cause: rendezvous
  role: wait
  phrases: [hccl interface return err]  # hccl_test
  when: 'retcode: (9|11|12)\b'
- cause: rendezvous
  role: wait
  phrases: [gloo/transport, rendezvous]
  when: '\] connect \S+: (Connection|No route|Network is)|Error: .*[Tt]imed out.*rendezvous'
- cause: rendezvous
  role: wait
  phrases:
    - Socket Timeout
    - wait timeout after
    - Connection refused
    - Connection reset by peer
    - Connection timed out
    - Connection closed by peer
    - failed to recv, got 0 bytes
    - No route to host
    - Network is unreachable
    - Name or service not known
    - Temporary failure in name resolution
    - "Broken pipe"
    - Timed out waiting
    - "Timed out after"
  after: init_process_group|_rendezvous\b|rendezvous\.py|TCPStore\(|init_parallel_env|create_or_get_global_tcp_store
- cause: rendezvous
  role: wait
  phrases: [DEADLINE_EXCEEDED, "UNAVAILABLE: "]
  after: distributed\.initialize\(|client\.connect\(\)
- cause: rendezvous
  role: wait
  phrases: [tcp_utils.cc, tcp_store.cc, gen_comm_id_helper.cc]  # Paddle
  when: (?i)timeout|timed out
  unless: ^I\d{4}
- cause: rendezvous
  role: hint
  in_warnings: true
  phrases: [not ready endpoints, network addresses of, Waiting in store based barrier to initialize]
  explains: (?i)SIGTERM|KeyboardInterrupt|signal|gaierror
- cause: rendezvous
  role: hint
  in_warnings: true
  phrases: [client socket has failed to connect to]
  when: "errno: (101|110|111|113) "  # not 97 and 99, which a host without IPv6 always prints
  explains: (?i)SIGTERM|KeyboardInterrupt|signal

- cause: collective-timeout
  retryable: true
  role: wait
  advice: >-
    A collective waited in vain for another rank, and no log shows that rank failing. Run again. If it stops at the
    same step, the ranks take different paths, or one is slow (saving, evaluating, building an index) and the
    process group needs a longer timeout (on Ascend, HCCL_EXEC_TIMEOUT).
  phrases:
    - caught collective operation timeout  # NCCL's and HCCL's watchdogs
    - milliseconds before timing out
    - Timeout at NCCL work
    - dump signal due to a collective timeout
    - watchdog got stuck
    - Heartbeat monitor timed out
    - NCCL operations have failed or timed out
    - HCCL operations have failed or timed out
    - NCCL communicator timeout
    - NCCL timeout
    - detected a collective timeout
    - "HCCL timeout"
    - Operation timed out after
    - ms for recv operation to complete  # Gloo
    - ms for send operation to complete
    - failed to pass monitoredBarrier
    - EI0002  # HCCL
    - Notify register times out
    - Communication_Error_Timeout
    - error code is 507048
    - "error code:507048"
    - hccl fftsplus task timeout
    - stuck notify
    - notify wait timeout
    - Notify wait execute failed
    - event wait timeout occurred
    - is stalled for longer than  # Horovod
    - Find timeout task  # Paddle
    - Find async timeout
    - BKCL_TIMEOUT
    - XPUERR_TIMEOUT
    - Exiting to ensure a consistent program state  # XLA, when not all threads join a collective
  unless: '(?i)(nccl|hccl|bkcl)[_ ]timeout\w*( \w+){0,2} ?[=:]? ?\d|(set|setting|increase|export) .{0,20}[nh]ccl timeout'
- cause: collective-timeout
  role: wait
  phrases: ["107019", "107020", "507046", "507047"]  # CANN: a task, a stream or an event timed out
  when: (?i)(error ?code|result|ret(code)?)( is|:| ?=) ?(1070(19|20)|50704[67])\b
- cause: collective-timeout
  role: wait
  phrases: [Test timeout]  # nccl-tests
  when: Test timeout \(\d+s\)
# An aborted collective leaves garbage in its buffers, which the program then reads as a size or a pickle.
- cause: collective-timeout
  role: echo
  phrases: ["UnpicklingError:", Ran out of input, with negative dimension, size calculation overflowed]
  after: (?s)collective operation timeout.*(gather_object|object_list|_tensor_to_object)
- cause: collective-timeout
  role: wait
  in_warnings: true
  phrases: [bkcl, xccl, pccl, flagcx]
  when: (?i)(err|warn).*(timed out|wait.{0,20}timeout|timeout (after|on|in|when|while))
- cause: collective-timeout
  role: wait
  phrases: [Socket Timeout, wait timeout after]
- cause: collective-timeout
  role: wait
  phrases: [Barrier timed out, GetKeyValue() timed out]  # JAX
  unless: (?i)shutdown

- cause: peer-lost
  retryable: true
  role: echo
  advice: >-
    Another rank was lost, and these logs do not say why. Look at the logs and events of the other nodes, and run
    again.
  phrases:
    - Connection reset by peer
    - Connection closed by peer
    - Connection closed by remote peer
    - Connection was likely closed
    - failed to recv, got 0 bytes
    - remote process exited or there was a network error
    - ncclRemoteError
    - communicator was aborted
    - RendezvousClosedError
    - RendezvousGracefulExitError
    - DistNetworkError
    - ORTE has lost communication
    - "ActorUnavailableError:"  # Ray
    - "OwnerDiedError:"
    - GCS may have been killed
    - "heartbeat timeout. This indicates"  # JAX
    - stopped sending heartbeats
    - JAX distributed service detected fatal errors
    - the coordinator detected missing heartbeats
    - Failed to send RPC to coordination service
    - Polled an error from coordination service
    - Coordination service agent in error status
    - Coordination agent is set to ERROR
    - tried to connect with a different incarnation
    - Shutdown barrier has failed
  unless: (?i)urllib3|requests\.|Connection aborted|Connection broken|ConnectionResetError|wandb
- cause: peer-lost
  role: echo
  phrases: [Broken pipe, Read error, Connection refused]
  when: (?i)gloo|c10d|TCPStore|RuntimeError|DistStoreError
- cause: peer-lost
  role: echo
  phrases: [TIMEOUT self_rank, "gloo::TimeoutException"]  # Paddle's Gloo says this when its peer's socket closes
