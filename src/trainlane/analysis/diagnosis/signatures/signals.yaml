# Launchers report these for the rank that failed first. They do not say who sent the signal.

- cause: killed
  retryable: true
  role: death
  advice: >-
    A process was killed from outside, and the log does not say by whom. Run again. If it happens at the same point,
    look for the kernel's out-of-memory killer (dmesg, the pod's status), an eviction or a time limit.
  phrases:
    - "exitcode: -9)"  # torchrun
    - Signal 9 (SIGKILL)
    - "return code = -9"  # DeepSpeed
    - Signals.SIGKILL
    - with signal SIGKILL
    - signal 9 (Killed)  # Open MPI
    - died from signal 9
    - terminated with code -9  # Lightning
    - "] code -9"  # Paddle
    - "KILLED BY SIGNAL: 9"  # MPICH, Intel MPI
    - exited with exit code 137  # Slurm
    - Command exited with code 137  # Ray's jobs
    - failed with exit code 137
- cause: killed
  role: death
  phrases: [exit code -9]
  in_warnings: true  # Paddle's launcher logs it as INFO
- cause: killed
  role: death
  phrases: [Killed]
  when: 'Killed\s*$|line \d+: +\d+ Killed\b'
- cause: killed
  role: death
  phrases:  # Ray
    - "Worker exit type: SYSTEM_ERROR"
    - Worker unexpectedly exits with a connection error
    - A worker died or was killed
    - its worker process has died
    - its node has died
    - has been marked dead because
    - The actor died unexpectedly
    - The worker died unexpectedly
    - "NodeDiedError:"
    - "WorkerCrashedError:"
    - "LocalRayletDiedError:"
    - Raylet is terminated
  unless: USER_ERROR|INTENDED_
  advice: >-
    A Ray worker or its node died, and the log does not say why. Run again. If it happens at the same point, look
    for the kernel's out-of-memory killer (dmesg, the pod's status), and in /tmp/ray/session_latest/logs.
- cause: killed
  role: echo
  phrases:
    - "exitcode: -15)"
    - "return code = -15"
    - death signal
    - "got signal: 1"
    - Termination signal` is detected
    - signal 15 (Terminated)
    - "] code -15"  # Paddle
    - exit code -15
    - Terminating with signal 15
    - SIGTERM received at time  # Ray
    - "KILLED BY SIGNAL: 15"
    - terminated with code -15
    - with signal SIGTERM
    - DUE TO PREEMPTION
    - DUE TO NODE FAILURE
  in_warnings: true
  advice: >-
    The job was told to stop, and the log shows no fault before that. Look for an eviction, a preemption, a time
    limit or a failure on another node, and run again.

- cause: null
  retryable: false
  role: echo
  phrases: [DUE TO TIME LIMIT]
  advice: The scheduler ended the job at its time limit. Raise the limit, or resume from a checkpoint.

# A crash in native code is a bug like any other, but leaves no Python traceback.
- cause: null
  retryable: false
  role: death
  advice: >-
    A process crashed in native code. Set PYTHONFAULTHANDLER=1 to see where, and check that compiled extensions were
    built for this image's framework.
  phrases:
    - Segmentation fault
    - SIGSEGV
    - "exitcode: -11)"
    - "return code = -11"
    - "] code -11"  # Paddle
    - terminated with code -11
    - SIGILL received at time  # Ray
    - SIGFPE received at time
    - Illegal instruction
    - Floating point exception
    - double free or corruption
  unless: ray stop --force  # Ray lists SIGSEGV among its guesses
- cause: null
  retryable: false
  role: hint
  in_warnings: true
  advice: The launcher says that a rank failed, but not why. Read that rank's own log, which this line may name.
  phrases: ["status failed cmd", "ABORT!!! Out of all", SIGABRT received at time]  # Paddle, Ray
