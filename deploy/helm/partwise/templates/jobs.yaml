apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "partwise.name" . }}-jobs
  labels: {{- include "partwise.labels" . | nindent 4 }}
data: {{- toYaml .Values.jobs | nindent 2 }}
{{- if .Values.job.enabled }}
{{- if not .Values.job.args }}{{ fail "job.args must name a job file, such as [/jobs/stats.toml]" }}{{ end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "partwise.name" . }}-run-{{ .Release.Revision }}
  labels: {{- include "partwise.labels" . | nindent 4 }}
spec: {{- include "partwise.run" (dict "root" . "args" .Values.job.args) | nindent 2 }}
{{- end }}
{{- range .Values.cronJobs }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "partwise.name" $ }}-{{ .name }}
  labels: {{- include "partwise.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote .schedule }}
  timeZone: {{ .timeZone | default "UTC" | quote }}
  jobTemplate:
    spec: {{- include "partwise.run" (dict "root" $ "args" .args) | nindent 6 }}
{{- end }}
