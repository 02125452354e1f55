{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "partwise.name" . }}
  labels: {{ merge (include "partwise.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "partwise.labels" . | nindent 6 }}
  endpoints:
    - { port: http, path: /metrics }
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "partwise.name" . }}
  labels: {{ merge (include "partwise.labels" . | fromYaml) .Values.alerts.labels | toJson }}
{{- $own := printf "namespace=%q, job=\"%s-coordinator\"" .Release.Namespace (include "partwise.name" .) }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "job!=\"\"" $own | fromYaml | toYaml | nindent 2 }}
{{- end }}
