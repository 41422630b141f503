# Written by `make golden`, for the cluster in scripts/golden.py.
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  labels:
    trainlane/pipeline: nightly-sft
    app.kubernetes.io/version: "0.2.0"
  name: nightly-sft
  namespace: training
spec:
  arguments:
    parameters:
    - description: 'In the file: ppu-810e, h100'
      enum:
      - as in the file
      - a100
      - amd
      - ascend-910
      - ascend-910b-16
      - ascend-910b
      - ascend-a3
      - b200
      - cambricon-mlu
      - cpu
      - h100
      - h20
      - h200
      - h800
      - hygon-dcu
      - iluvatar
      - kunlunxin-p800
      - metax
      - mthreads
      - nvidia
      - ppu-810e
      name: accelerator
      value: as in the file
    - description: 'In the file: 1, 4. Leave empty to keep that.'
      name: nodes
      value: ''
    - description: true, or a number of steps, for a short run that finds why chips differ.
      name: explain
      value: ''
    - description: 'In the file: 2, 4. Leave empty to keep that.'
      name: MBS
      value: ''
    - description: 'In the file: 4096. Leave empty to keep that.'
      name: SEQLEN
      value: ''
  entrypoint: pipeline
  onExit: on-exit
  serviceAccountName: trainlane
  templates:
  - dag:
      failFast: false
      tasks:
      - name: prepare
        template: prepare
      - depends: prepare.Succeeded
        name: pin-inputs
        template: pin-inputs
      - arguments:
          parameters:
          - name: input
            value: '{{item}}'
        depends: pin-inputs.Succeeded
        name: download-model
        template: download-model
        withParam: '{{tasks.pin-inputs.outputs.parameters.models}}'
      - arguments:
          parameters:
          - name: input
            value: '{{item}}'
        depends: pin-inputs.Succeeded
        name: sync-dataset
        template: sync-dataset
        withParam: '{{tasks.pin-inputs.outputs.parameters.datasets}}'
      - arguments:
          parameters:
          - name: input
            value: '{{item}}'
        depends: pin-inputs.Succeeded
        name: fetch-code
        template: fetch-code
        withParam: '{{tasks.pin-inputs.outputs.parameters.code}}'
      - arguments:
          parameters:
          - name: ids
            value: '{{tasks.pin-inputs.outputs.parameters.points}}'
        depends: (download-model.Succeeded || download-model.Skipped || download-model.Failed || download-model.Errored) && (sync-dataset.Succeeded || sync-dataset.Skipped || sync-dataset.Failed || sync-dataset.Errored) && (fetch-code.Succeeded || fetch-code.Skipped || fetch-code.Failed || fetch-code.Errored)
        name: sweep
        template: sweep
      - depends: (sweep.Succeeded || sweep.Skipped || sweep.Failed || sweep.Errored)
        name: report
        template: report
    failFast: false
    metrics:
      prometheus:
      - counter:
          value: "1"
        help: Runs that ended.
        labels:
        - key: namespace
          value: '{{workflow.namespace}}'
        - key: pipeline
          value: nightly-sft
        - key: status
          value: '{{status}}'
        - key: cause
          value: '{{=status == ''Succeeded'' ? '''' : (get(workflow, ''outputs'')?.parameters?.cause ?? '''') != '''' ? (get(workflow, ''outputs'')?.parameters?.cause ?? '''') : (get(workflow, ''outputs'')?.parameters?.run ?? '''') == '''' ? ''not-started'' : ''interrupted''}}'
        name: trainlane_runs_total
      - help: Time of a run.
        histogram:
          buckets:
          - 60.0
          - 300.0
          - 900.0
          - 3600.0
          - 14400.0
          - 43200.0
          - 86400.0
          - 259200.0
          - 604800.0
          value: '{{duration}}'
        labels:
        - key: namespace
          value: '{{workflow.namespace}}'
        - key: pipeline
          value: nightly-sft
        - key: status
          value: '{{status}}'
        name: trainlane_run_duration_seconds
    name: pipeline
  - dag:
      failFast: false
      tasks:
      - arguments:
          parameters:
          - name: point
            value: '{{item}}'
        name: point
        template: sweep-point
        withParam: '{{inputs.parameters.ids}}'
    failFast: false
    inputs:
      parameters:
      - name: ids
    name: sweep
    parallelism: 3
  - dag:
      failFast: false
      tasks:
      - arguments:
          parameters:
          - name: point
            value: '{{inputs.parameters.point}}'
          - name: job
            value: train
        name: train
        template: train
    failFast: false
    inputs:
      parameters:
      - name: point
    name: sweep-point
  - name: on-exit
    steps:
    - - name: after-failure
        template: after-failure
        when: '{{workflow.status}} != Succeeded'
  - name: after-failure
    steps:
    - - name: clean-up
        template: clean-up
    - - name: report
        template: report
        when: '{{steps.clean-up.outputs.parameters.unreported}} == true'
  - activeDeadlineSeconds: 900
    container:
      command:
      - trainlane
      - step
      - prepare
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_BUNDLE
        value: (left out)
      envFrom:
      - prefix: TRAINLANE_CHECK_STORAGE_
        secretRef:
          name: oss-keys
          optional: true
      - prefix: TRAINLANE_NOTIFY_TEAM_
        secretRef:
          name: team-robot
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "1"
          memory: "2Gi"
        requests:
          cpu: "50m"
          memory: "128Mi"
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    name: prepare
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
  - container:
      command:
      - trainlane
      - step
      - pin-inputs
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_BUNDLE
        value: (left out)
      envFrom:
      - secretRef:
          name: oss-keys
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "1"
          memory: "2Gi"
        requests:
          cpu: "50m"
          memory: "128Mi"
      volumeMounts:
      - mountPath: /mnt/trainlane
        name: trainlane
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
        trainlane/settings: "279adeecf080b3ed"
    name: pin-inputs
    outputs:
      parameters:
      - name: models
        valueFrom:
          default: '[]'
          path: /tmp/outputs/models
      - name: datasets
        valueFrom:
          default: '[]'
          path: /tmp/outputs/datasets
      - name: code
        valueFrom:
          default: '[]'
          path: /tmp/outputs/code
      - name: once
        valueFrom:
          default: '[]'
          path: /tmp/outputs/once
      - name: points
        valueFrom:
          default: '[]'
          path: /tmp/outputs/points
      - name: one-point
        valueFrom:
          default: 'false'
          path: /tmp/outputs/one-point
      - description: The run's name, and so its folder's.
        globalName: run
        name: run
        valueFrom:
          default: ''
          path: /tmp/outputs/run
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
    volumes:
    - name: trainlane
      persistentVolumeClaim:
        claimName: nas
  - container:
      command:
      - trainlane
      - step
      - download-model
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_INPUT
        value: '{{inputs.parameters.input}}'
      envFrom:
      - secretRef:
          name: oss-keys
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "4"
          memory: "4Gi"
        requests:
          cpu: "250m"
          memory: "256Mi"
      volumeMounts:
      - mountPath: /mnt/trainlane
        name: trainlane
    inputs:
      parameters:
      - name: input
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    name: download-model
    outputs:
      parameters:
      - name: path
        valueFrom:
          default: ''
          path: /tmp/outputs/path
      - name: revision
        valueFrom:
          default: ''
          path: /tmp/outputs/revision
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
    volumes:
    - name: trainlane
      persistentVolumeClaim:
        claimName: nas
  - container:
      command:
      - trainlane
      - step
      - sync-dataset
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_INPUT
        value: '{{inputs.parameters.input}}'
      envFrom:
      - secretRef:
          name: oss-keys
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "4"
          memory: "4Gi"
        requests:
          cpu: "250m"
          memory: "256Mi"
      volumeMounts:
      - mountPath: /mnt/trainlane
        name: trainlane
    inputs:
      parameters:
      - name: input
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    name: sync-dataset
    outputs:
      parameters:
      - name: path
        valueFrom:
          default: ''
          path: /tmp/outputs/path
      - name: revision
        valueFrom:
          default: ''
          path: /tmp/outputs/revision
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
    volumes:
    - name: trainlane
      persistentVolumeClaim:
        claimName: nas
  - container:
      command:
      - trainlane
      - step
      - fetch-code
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_INPUT
        value: '{{inputs.parameters.input}}'
      envFrom:
      - secretRef:
          name: oss-keys
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "4"
          memory: "4Gi"
        requests:
          cpu: "250m"
          memory: "256Mi"
      volumeMounts:
      - mountPath: /mnt/trainlane
        name: trainlane
    inputs:
      parameters:
      - name: input
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    name: fetch-code
    outputs:
      parameters:
      - name: path
        valueFrom:
          default: ''
          path: /tmp/outputs/path
      - name: revision
        valueFrom:
          default: ''
          path: /tmp/outputs/revision
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
    volumes:
    - name: trainlane
      persistentVolumeClaim:
        claimName: nas
  - container:
      command:
      - trainlane
      - step
      - train
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_POINT
        value: '{{inputs.parameters.point}}'
      - name: TRAINLANE_STEP_JOB
        value: '{{inputs.parameters.job}}'
      - name: TRAINLANE_STEP_ALSO
        value: collect
      - name: TRAINLANE_STEP_POD
        value: '{{pod.name}}'
      envFrom:
      - prefix: TRAINLANE_COLLECTING_
        secretRef:
          name: oss-keys
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "1"
          memory: "2Gi"
        requests:
          cpu: "50m"
          memory: "128Mi"
      volumeMounts:
      - mountPath: /mnt/trainlane
        name: trainlane
    inputs:
      parameters:
      - name: point
      - name: job
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    metrics:
      prometheus:
      - counter:
          value: "1"
        help: Jobs that failed, by cause.
        labels:
        - key: namespace
          value: '{{workflow.namespace}}'
        - key: pipeline
          value: '{{=fromJSON(outputs.parameters.figures).pipeline ?? ''''}}'
        - key: job_name
          value: '{{=fromJSON(outputs.parameters.figures).job_name ?? ''''}}'
        - key: accelerator
          value: '{{=fromJSON(outputs.parameters.figures).accelerator ?? ''''}}'
        - key: cause
          value: '{{=fromJSON(outputs.parameters.figures).cause ?? ''''}}'
        name: trainlane_job_failures_total
        when: '''{{=fromJSON(outputs.parameters.figures).cause ?? ''''}}'' != '''''
      - help: Time of a job's last attempt.
        histogram:
          buckets:
          - 60.0
          - 300.0
          - 900.0
          - 3600.0
          - 14400.0
          - 43200.0
          - 86400.0
          - 259200.0
          - 604800.0
          value: '{{=fromJSON(outputs.parameters.figures).duration_s ?? ''''}}'
        labels:
        - key: namespace
          value: '{{workflow.namespace}}'
        - key: pipeline
          value: '{{=fromJSON(outputs.parameters.figures).pipeline ?? ''''}}'
        - key: job_name
          value: '{{=fromJSON(outputs.parameters.figures).job_name ?? ''''}}'
        - key: accelerator
          value: '{{=fromJSON(outputs.parameters.figures).accelerator ?? ''''}}'
        name: trainlane_job_duration_seconds
        when: '''{{=fromJSON(outputs.parameters.figures).duration_s ?? ''''}}'' != '''''
      - counter:
          value: '{{=fromJSON(outputs.parameters.figures).device_hours ?? ''''}}'
        help: Hours for which jobs held devices.
        labels:
        - key: namespace
          value: '{{workflow.namespace}}'
        - key: pipeline
          value: '{{=fromJSON(outputs.parameters.figures).pipeline ?? ''''}}'
        - key: job_name
          value: '{{=fromJSON(outputs.parameters.figures).job_name ?? ''''}}'
        - key: accelerator
          value: '{{=fromJSON(outputs.parameters.figures).accelerator ?? ''''}}'
        name: trainlane_device_hours_total
        when: '''{{=fromJSON(outputs.parameters.figures).device_hours ?? ''''}}'' != '''''
      - gauge:
          realtime: false
          value: '{{=fromJSON(outputs.parameters.figures).speed ?? ''''}}'
        help: Speed of the last job that succeeded.
        labels:
        - key: namespace
          value: '{{workflow.namespace}}'
        - key: pipeline
          value: '{{=fromJSON(outputs.parameters.figures).pipeline ?? ''''}}'
        - key: job_name
          value: '{{=fromJSON(outputs.parameters.figures).job_name ?? ''''}}'
        - key: accelerator
          value: '{{=fromJSON(outputs.parameters.figures).accelerator ?? ''''}}'
        - key: metric
          value: '{{=fromJSON(outputs.parameters.figures).metric ?? ''''}}'
        name: trainlane_job_speed
        when: '''{{=fromJSON(outputs.parameters.figures).speed ?? ''''}}'' != '''''
    name: train
    outputs:
      parameters:
      - name: figures
        valueFrom:
          default: '{}'
          path: /tmp/outputs/figures
    podSpecPatch: '{"terminationGracePeriodSeconds": 960, "containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
    volumes:
    - name: trainlane
      persistentVolumeClaim:
        claimName: nas
  - container:
      command:
      - trainlane
      - step
      - report
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      envFrom:
      - secretRef:
          name: oss-keys
          optional: true
      - prefix: TRAINLANE_NOTIFY_TEAM_
        secretRef:
          name: team-robot
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "1"
          memory: "2Gi"
        requests:
          cpu: "50m"
          memory: "128Mi"
      volumeMounts:
      - mountPath: /mnt/trainlane
        name: trainlane
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    name: report
    outputs:
      parameters:
      - globalName: loss
        name: loss
        valueFrom:
          default: ''
          path: /tmp/outputs/loss
      - globalName: step_time_s
        name: step_time_s
        valueFrom:
          default: ''
          path: /tmp/outputs/step_time_s
      - globalName: tokens_per_s
        name: tokens_per_s
        valueFrom:
          default: ''
          path: /tmp/outputs/tokens_per_s
      - globalName: tokens_per_s_per_device
        name: tokens_per_s_per_device
        valueFrom:
          default: ''
          path: /tmp/outputs/tokens_per_s_per_device
      - globalName: samples_per_s
        name: samples_per_s
        valueFrom:
          default: ''
          path: /tmp/outputs/samples_per_s
      - globalName: cause
        name: cause
        valueFrom:
          default: ''
          path: /tmp/outputs/cause
      - globalName: summary
        name: summary
        valueFrom:
          default: ''
          path: /tmp/outputs/summary
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
    volumes:
    - name: trainlane
      persistentVolumeClaim:
        claimName: nas
  - activeDeadlineSeconds: 1200
    container:
      command:
      - trainlane
      - step
      - clean-up
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_BUNDLE
        value: (left out)
      envFrom:
      - prefix: TRAINLANE_COLLECTING_
        secretRef:
          name: oss-keys
          optional: true
      - prefix: TRAINLANE_NOTIFY_TEAM_
        secretRef:
          name: team-robot
          optional: true
      image: registry.example.com/trainlane:example
      resources:
        limits:
          cpu: "1"
          memory: "2Gi"
        requests:
          cpu: "50m"
          memory: "128Mi"
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
        trainlane/pipeline: nightly-sft
    name: clean-up
    outputs:
      parameters:
      - name: unreported
        valueFrom:
          default: 'false'
          path: /tmp/outputs/unreported
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}, {"name": "main", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "initContainers": [{"name": "init", "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}}'
    retryStrategy:
      backoff:
        duration: "2s"
      expression: 'asInt(lastRetry.exitCode) not in [1, 2] && !(lastRetry.message matches ''violates PodSecurity|failed quota: .*must specify|(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per|error looking up service account|Pod .* is invalid|ValidatingAdmissionPolicy .* denied request|webhook .* denied the request|longer than the specified deadline'')'
      limit: 10
      retryPolicy: Always
    serviceAccountName: trainlane
  ttlStrategy:
    secondsAfterCompletion: 604800
  workflowMetadata:
    labels:
      trainlane/pipeline: nightly-sft
---
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata:
  labels:
    trainlane/pipeline: nightly-sft
  name: nightly-sft-example
  namespace: training
spec:
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 7
  schedules:
  - "0 2 * * *"
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 7
  timezone: Asia/Shanghai
  workflowSpec:
    activeDeadlineSeconds: 259200
    synchronization:
      mutexes:
      - name: trainlane-cron-nightly-sft
    workflowMetadata:
      labels:
        trainlane/pipeline: nightly-sft
    workflowTemplateRef:
      name: nightly-sft
