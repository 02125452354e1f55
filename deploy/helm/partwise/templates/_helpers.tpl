{{/* Short enough to leave a CronJob's name within its 52 characters. */}}
{{- define "partwise.name" -}}
{{ ternary .Release.Name (printf "%s-partwise" .Release.Name) (contains "partwise" .Release.Name) | trunc 31 | trimSuffix "-" }}
{{- end }}

{{- define "partwise.labels" -}}
app.kubernetes.io/name: partwise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the chart's root and a role. */}}
{{- define "partwise.roleLabels" -}}
{{ include "partwise.labels" .root }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{/* The pod of every role. Takes the chart's root, a role, its settings and its arguments. */}}
{{- define "partwise.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels: {{- include "partwise.roleLabels" . | nindent 4 }}
spec:
  restartPolicy: {{ ternary "Never" "Always" (eq .role "run") }}
  terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
  automountServiceAccountToken: false
  # Their variables would begin with PARTWISE_ too.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: {{ int $values.userId }}
    runAsGroup: {{ int $values.userId }}
    seccompProfile: { type: RuntimeDefault }
  nodeSelector: {{ toJson .settings.nodeSelector }}
  tolerations: {{ toJson .settings.tolerations }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ .role }}
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: {{ toJson .args }}
      envFrom:
        - secretRef: { name: {{ quote $values.secret }} }
      env:
        - { name: PARTWISE_LEASE, value: {{ quote $values.lease }} }
        - { name: PARTWISE_LOG_FORMAT, value: {{ quote $values.logFormat }} }
      resources: {{ toJson .settings.resources }}
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      {{- if ne .role "run" }}
      ports:
        - { name: http, containerPort: 8080 }
      livenessProbe:
        httpGet: { path: /healthz, port: http }
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /readyz, port: http }
        periodSeconds: 5
        timeoutSeconds: 3
      {{- end }}
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
        - { name: jobs, mountPath: /jobs, readOnly: true }
        {{- if $values.sharedVolumeClaim }}
        - { name: data, mountPath: /data }
        {{- end }}
  volumes:
    - { name: tmp, emptyDir: {} }
    - { name: jobs, configMap: { name: {{ include "partwise.name" .root }}-jobs } }
    {{- with $values.sharedVolumeClaim }}
    - { name: data, persistentVolumeClaim: { claimName: {{ quote . }} } }
    {{- end }}
{{- end }}

{{/*
A pod that runs one job. It is never started again: a coordinator takes over a run whose pod is
lost, and a second pod could find that run completed and start a job with no parameters anew.
*/}}
{{- define "partwise.run" -}}
backoffLimit: 0
template:
  {{- include "partwise.pod" (dict "root" .root "role" "run" "settings" .root.Values.coordinator "args" (prepend .args "run")) | nindent 2 }}
{{- end }}
