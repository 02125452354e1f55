image:
  # Built from deploy/Dockerfile, and pushed to a registry of yours.
  repository: partwise
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret that you make. It holds PARTWISE_STATE, PARTWISE_BROKER and each ${NAME} of your jobs.
secret: partwise

lease: 30s
logFormat: json

# Job files by name, seen by every pod in /jobs: --set-file 'jobs.stats\.toml=stats.toml'
jobs: {}

# A ReadWriteMany claim, seen by every pod in /data, for jobs that read or write files.
sharedVolumeClaim: ""

# Who the pods run as. It must be able to write to the shared volume.
userId: 65532

# A process drains in at most 8 seconds.
terminationGracePeriodSeconds: 30

coordinator:
  replicas: 2
  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 1Gi }
  nodeSelector: {}
  tolerations: []

worker:
  # Without KEDA.
  replicas: 2
  # Partitions that a pod runs at once.
  slots: 2
  # Lets whoever can write to the state store run programs in the workers.
  allowExec: false
  # Half of the memory limit is the budget for aggregates.
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 1Gi }
  nodeSelector: {}
  tolerations: []

# Scales workers on the partitions that are running or ready. KEDA connects from its own namespace,
# so the host in PARTWISE_STATE must be fully qualified.
keda:
  enabled: false
  minReplicas: 0
  maxReplicas: 16
  pollingInterval: 10
  cooldownPeriod: 300

# Runs a job once for each revision of the release, with these arguments of `partwise run`.
job:
  enabled: false
  args: []

# Runs jobs by Kubernetes' clock. `partwise schedule` does the same from the state store.
#   - { name: stats, schedule: "30 2 * * *", timeZone: Asia/Seoul, args: [/jobs/stats.toml] }
cronJobs: []

# For the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
