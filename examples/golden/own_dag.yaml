# Written by `make golden`, for the cluster in scripts/golden.py.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: own-dag-
  namespace: training
spec:
  entrypoint: main
  serviceAccountName: trainlane
  templates:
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
      - name: TRAINLANE_STEP_SOURCE
        value: '{{inputs.parameters.source}}'
      - name: TRAINLANE_STEP_REVISION
        value: '{{inputs.parameters.revision}}'
      - name: TRAINLANE_STEP_INCLUDE
        value: '{{inputs.parameters.include}}'
      - name: TRAINLANE_STEP_EXCLUDE
        value: '{{inputs.parameters.exclude}}'
      - name: TRAINLANE_STEP_SHA256
        value: '{{inputs.parameters.sha256}}'
      - name: TRAINLANE_STEP_EXTRACT
        value: '{{inputs.parameters.extract}}'
      - name: TRAINLANE_STEP_BUNDLE
        value: (left out)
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
      - description: Such as hf://OWNER/NAME or oss://BUCKET/PREFIX.
        name: source
      - default: ''
        description: A branch, tag or commit.
        name: revision
      - default: ''
        description: Globs of the files to take, separated by commas.
        name: include
      - default: ''
        description: Globs of the files to leave out, separated by commas.
        name: exclude
      - default: ''
        description: The SHA-256 that the file at a plain URL must have.
        name: sha256
      - default: 'false'
        description: true unpacks an archive.
        name: extract
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
    name: download-model
    outputs:
      parameters:
      - description: The staged folder.
        name: path
        valueFrom:
          default: ''
          path: /tmp/outputs/path
      - description: The commit or listing digest.
        name: revision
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
      - name: TRAINLANE_STEP_SOURCE
        value: '{{inputs.parameters.source}}'
      - name: TRAINLANE_STEP_REVISION
        value: '{{inputs.parameters.revision}}'
      - name: TRAINLANE_STEP_INCLUDE
        value: '{{inputs.parameters.include}}'
      - name: TRAINLANE_STEP_EXCLUDE
        value: '{{inputs.parameters.exclude}}'
      - name: TRAINLANE_STEP_SHA256
        value: '{{inputs.parameters.sha256}}'
      - name: TRAINLANE_STEP_EXTRACT
        value: '{{inputs.parameters.extract}}'
      - name: TRAINLANE_STEP_BUNDLE
        value: (left out)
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
      - description: Such as hf://OWNER/NAME or oss://BUCKET/PREFIX.
        name: source
      - default: ''
        description: A branch, tag or commit.
        name: revision
      - default: ''
        description: Globs of the files to take, separated by commas.
        name: include
      - default: ''
        description: Globs of the files to leave out, separated by commas.
        name: exclude
      - default: ''
        description: The SHA-256 that the file at a plain URL must have.
        name: sha256
      - default: 'false'
        description: true unpacks an archive.
        name: extract
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
    name: sync-dataset
    outputs:
      parameters:
      - description: The staged folder.
        name: path
        valueFrom:
          default: ''
          path: /tmp/outputs/path
      - description: The commit or listing digest.
        name: revision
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
      - name: TRAINLANE_STEP_RUN
        value: '{{inputs.parameters.run}}'
      - name: TRAINLANE_STEP_ACCELERATOR
        value: '{{inputs.parameters.accelerator}}'
      - name: TRAINLANE_STEP_NODES
        value: '{{inputs.parameters.nodes}}'
      - name: TRAINLANE_STEP_DEVICES
        value: '{{inputs.parameters.devices}}'
      - name: TRAINLANE_STEP_IMAGE
        value: '{{inputs.parameters.image}}'
      - name: TRAINLANE_STEP_KIND
        value: '{{inputs.parameters.kind}}'
      - name: TRAINLANE_STEP_MODEL
        value: '{{inputs.parameters.model}}'
      - name: TRAINLANE_STEP_DATASET
        value: '{{inputs.parameters.dataset}}'
      - name: TRAINLANE_STEP_CODE
        value: '{{inputs.parameters.code}}'
      - name: TRAINLANE_STEP_JOB
        value: '{{inputs.parameters.job}}'
      - name: TRAINLANE_STEP_NAME
        value: '{{inputs.parameters.name}}'
      - name: TRAINLANE_STEP_NODE
        value: '{{node.name}}'
      - name: TRAINLANE_STEP_BUNDLE
        value: (left out)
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
      - description: The bash command of every node. Write $$ as $$$$.
        name: run
      - default: cpu
        description: A profile's name.
        name: accelerator
      - default: ''
        description: How many nodes; one by default.
        name: nodes
      - default: ''
        description: Devices on each node; all by default.
        name: devices
      - default: ''
        description: The container image; the profile's by default.
        name: image
      - default: ''
        description: The job kind; the profile's by default.
        name: kind
      - default: ''
        description: A path on the volume, which the job gets as $MODEL.
        name: model
      - default: ''
        description: A path on the volume, which the job gets as $DATA.
        name: dataset
      - default: ''
        description: A path on the volume, which the job gets as $SRC.
        name: code
      - default: ''
        description: 'Any other keys of a job, as YAML, such as {retries: 2, env: {MBS: 4}}.'
        name: job
      - default: custom
        description: Begins the job's Kubernetes name, and names its history.
        name: name
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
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
      - description: The job's folder, for `collect`.
        name: folder
        valueFrom:
          default: ''
          path: /tmp/outputs/folder
      - description: The job's OUTPUT_DIR.
        name: output
        valueFrom:
          default: ''
          path: /tmp/outputs/output
      - description: The job's CHECKPOINT_DIR.
        name: checkpoints
        valueFrom:
          default: ''
          path: /tmp/outputs/checkpoints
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
      - collect
      env:
      - name: TRAINLANE_STEP_WORKFLOW
        value: '{{workflow.name}}'
      - name: TRAINLANE_STEP_WORKFLOW_UID
        value: '{{workflow.uid}}'
      - name: TRAINLANE_STEP_VOLUME
        value: /mnt/trainlane
      - name: TRAINLANE_STEP_FOLDER
        value: '{{inputs.parameters.folder}}'
      - name: TRAINLANE_STEP_POD
        value: '{{pod.name}}'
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
    inputs:
      parameters:
      - description: The `folder` that `train` gave.
        name: folder
    metadata:
      annotations:
        sidecar.istio.io/inject: 'false'
      labels:
        trainlane/run: '{{workflow.name}}'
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
    name: collect
    outputs:
      parameters:
      - description: The summary, as JSON.
        name: metrics
        valueFrom:
          default: '{}'
          path: /tmp/outputs/metrics
      - name: status
        valueFrom:
          default: failed
          path: /tmp/outputs/status
      - name: figures
        valueFrom:
          default: '{}'
          path: /tmp/outputs/figures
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
  - dag:
      tasks:
      - arguments:
          parameters:
          - name: source
            value: hf://HuggingFaceTB/SmolLM2-135M-Instruct
          - name: include
            value: '*.json,*.safetensors'
        name: download-model
        template: download-model
      - arguments:
          parameters:
          - name: source
            value: oss://my-bucket/text/
        name: sync-dataset
        template: sync-dataset
      - arguments:
          parameters:
          - name: accelerator
            value: ppu-810e
          - name: nodes
            value: "2"
          - name: model
            value: '{{tasks.download-model.outputs.parameters.path}}'
          - name: dataset
            value: '{{tasks.sync-dataset.outputs.parameters.path}}'
          - name: run
            value: |2

              ls "$MODEL" "$DATA"
              echo '{"step": 1, "loss": 2.5, "step_time_s": 0.5}'
          - name: job
            value: '{expect: {loss: {max: 3}}}'
        depends: download-model && sync-dataset
        name: train
        template: train
      - arguments:
          parameters:
          - name: folder
            value: '{{tasks.train.outputs.parameters.folder}}'
        depends: train
        name: collect
        template: collect
    name: main
