# Written by `make golden`, for the cluster in scripts/golden.py.
apiVersion: v1
kind: Pod
metadata:
  name: chain-tokenize-529f318694
  namespace: training
  labels:
    trainlane/pipeline: chain
    trainlane/point: once-863c4fd3
    trainlane/accelerator: cpu
    trainlane/run: chain-preview
    trainlane/owner: preview
    trainlane/job: chain-tokenize-529f318694
  annotations:
    trainlane/folder: runs/chain-preview/once-863c4fd3/tokenize/attempt-1
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 120
  automountServiceAccountToken: false
  enableServiceLinks: false
  containers:
  - name: main
    image: python:3.12-slim
    command:
    - bash
    - "-c"
    - |-
      export NNODES=1 NPROC_PER_NODE=1 DEVICE_TYPE=cpu DIST_BACKEND=gloo
      export NODE_RANK="0" MASTER_ADDR="127.0.0.1" MASTER_PORT="29500"
      export PET_NNODES="$$NNODES" PET_NODE_RANK="$$NODE_RANK" PET_NPROC_PER_NODE="$$NPROC_PER_NODE" PET_MASTER_ADDR="$$MASTER_ADDR" PET_MASTER_PORT="$$MASTER_PORT"
      export PYTHONUNBUFFERED="$${PYTHONUNBUFFERED-1}" TORCH_ELASTIC_SHUTDOWN_TIMEOUT="$${TORCH_ELASTIC_SHUTDOWN_TIMEOUT-120}"
      _tl_log=/mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/attempt-1/"node-$$NODE_RANK" _tl_gap='[trainlane: lines are missing here, since the volume could not be written]'
      _tl_shared=1
      _tl_mounts=(/mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/output /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/checkpoints /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/attempt-1)
      _tl_probe=/mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/attempt-1/probe _tl_python=''
      _tl_before() { :; }
      _tl_path=$$PATH PATH=$$PATH:/usr/local/bin:/usr/bin:/bin
      [ -z "$$_tl_shared" ] || umask 000
      _tl_open() { [[ $$1 != /?*/* ]] || _tl_open "$${1%/*}"; true <"$$1"; }
      for _tl_dir in "$${_tl_mounts[@]}"; do _tl_open "$$_tl_dir"; done 2>/dev/null
      _tl_note() { echo "$$2" 2>/dev/null >"$$_tl_log.$$1"; }
      _tl_stop() { _tl_stopped=1; _tl_note exit 143; [ -z "$$_tl_pid" ] || kill -TERM -- "-$$_tl_pid" 2>/dev/null; }
      _tl_drain() { for ((_tl_n = $$1; _tl_n; _tl_n--)); do kill -0 "$$_tl_tee" 2>/dev/null && sleep 0.05 || break; done; }
      _tl_pid= _tl_stopped=
      trap _tl_stop TERM INT
      if [ -e "$$_tl_log.log" ]; then _tl_note again; else _tl_note whole; fi
      _tl_append() {
        _tl_mark=whole
        until cat >>"$$_tl_log.log"; do
          mv "$$_tl_log.$$_tl_mark" "$$_tl_log.cut" || _tl_note cut
          while IFS= read -r -n 65536 _tl_line || return; do
            printf '\n%s\n%s\n' "$$_tl_gap" "$$_tl_line" >>"$$_tl_log.log" && break
          done
          _tl_mark=gap
          mv "$$_tl_log.cut" "$$_tl_log.gap" || _tl_note gap
        done
      } >/dev/null 2>&1
      exec 3> >(trap '' TERM INT; { tee /dev/fd/5 5>&1 >&6 | _tl_append; } 6>&1)
      _tl_tee=$$!
      _tl_sampler= _tl_scratch=
      if [ -n "$$_tl_probe" ] && [ -r "$$_tl_probe/settings.json" ] &&
        _tl_python=$${_tl_python:-$$(PATH=$$_tl_path; command -v python3 || command -v python)} &&
        _tl_scratch=$$(exec 2>/dev/null; mktemp -d /tmp/trainlane-probe.XXXXXX || mktemp -d /dev/shm/trainlane-probe.XXXXXX); then
        _tl_main='import sys; assert sys.version_info >= (3, 8); sys.path.append(sys.argv[1])
      from _trainlane_probe import sampler; sampler.main(*sys.argv[2:])'
        exec 4> >(trap '' TERM INT; exec >/dev/null 2>&1 3>&-
          PATH=$$_tl_path exec "$$_tl_python" -I -S -B -c "$$_tl_main" "$$_tl_probe/code" "$$_tl_log" "$$_tl_scratch" $$$$)
        _tl_sampler=$$!
        export TRAINLANE_PROBE_DIR="$$_tl_scratch"
        [[ $$_tl_probe == *:* ]] || export PYTHONPATH="$$_tl_probe/code$${PYTHONPATH:+:$$PYTHONPATH}"
      fi
      set -m
      { _tl_before; PATH=$$_tl_path exec "$$BASH" -e -o pipefail -c "$$1" bash; } </dev/null >&3 2>&3 3>&- 4>&- &
      _tl_pid=$$!
      set +m
      exec 3>&-
      if [ -n "$$_tl_stopped" ]; then _tl_stop; else wait "$$_tl_pid" 2>/dev/null; fi
      _tl_status=$$?
      if [ -n "$$_tl_stopped" ]; then
        _tl_status=143
        while kill -0 -- "-$$_tl_pid" || kill -0 "$$_tl_tee"; do sleep 0.1; done 2>/dev/null
      else
        trap '' TERM INT
        _tl_note exit "$$_tl_status"
      fi
      _tl_drain 10
      kill -TERM -- "-$$_tl_pid" 2>/dev/null
      if [ -n "$$_tl_shared" ]; then _tl_drain 600; else _tl_drain 40; fi
      if [ -n "$$_tl_sampler" ]; then
        exec 4>&-
        for ((_tl_n = 200; _tl_n; _tl_n--)); do kill -0 "$$_tl_sampler" && sleep 0.02 || break; done
        [ "$$_tl_n" != 0 ] || kill -KILL "$$_tl_sampler"
        [ ! -e "$$_tl_scratch" ] || rm -rf "$$_tl_scratch"
      fi 2>/dev/null
      if [ -n "$$_tl_shared" ]; then
        find "$${_tl_log%/*/*}" \( -type d ! -perm -777 -o -type f ! -perm -666 \) -exec chmod a+rwX {} + ||
          command -v find >/dev/null || chmod -R a+rwX "$${_tl_log%/*/*}"
      fi 2>/dev/null
      exit "$$_tl_status"
    - trainlane
    args:
    - seq 1 5 > "$$OUTPUT_DIR/steps.txt"
    env:
    - name: OUTPUT_DIR
      value: /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/output
    - name: CHECKPOINT_DIR
      value: /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/checkpoints
    - name: TRAINLANE_RUN
      value: chain-preview
    - name: TRAINLANE_ATTEMPT
      value: "1"
    - name: TRAINLANE_HOST
      valueFrom:
        fieldRef:
          fieldPath: spec.nodeName
    resources:
      requests: {}
      limits: {}
    volumeMounts:
    - name: trainlane
      mountPath: /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/output
      subPath: runs/chain-preview/once-863c4fd3/tokenize/output
      readOnly: false
    - name: trainlane
      mountPath: /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/checkpoints
      subPath: runs/chain-preview/once-863c4fd3/tokenize/checkpoints
      readOnly: false
    - name: trainlane
      mountPath: /mnt/trainlane/runs/chain-preview/once-863c4fd3/tokenize/attempt-1
      subPath: runs/chain-preview/once-863c4fd3/tokenize/attempt-1
      readOnly: false
  volumes:
  - name: trainlane
    persistentVolumeClaim:
      claimName: nas
