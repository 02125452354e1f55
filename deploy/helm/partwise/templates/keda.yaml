{{- if .Values.keda.enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "partwise.name" . }}-worker
  labels: {{- include "partwise.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "partwise.name" . }}-worker
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  pollingInterval: {{ .Values.keda.pollingInterval }}
  cooldownPeriod: {{ .Values.keda.cooldownPeriod }}
  triggers:
    # Not the queue's length: a message is acknowledged on claim, so busy workers leave it empty.
    - type: postgresql
      metadata:
        connectionFromEnv: PARTWISE_STATE
        query: SELECT partitions FROM partwise_demand
        targetQueryValue: {{ quote .Values.worker.slots }}
{{- end }}
