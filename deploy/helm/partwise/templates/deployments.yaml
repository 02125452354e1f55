{{- range $role := list "coordinator" "worker" }}
{{- $settings := index $.Values $role }}
{{- $args := list $role "--listen" "0.0.0.0:8080" }}
{{- if eq $role "worker" }}
{{- $args = concat $args (list "--slots" (toString $settings.slots)) (ternary (list "--allow-exec") (list) $settings.allowExec) }}
{{- end }}
{{- $pod := dict "root" $ "role" $role "settings" $settings "args" $args }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "partwise.name" $ }}-{{ $role }}
  labels: {{- include "partwise.roleLabels" $pod | nindent 4 }}
spec:
  {{- if not (and (eq $role "worker") $.Values.keda.enabled) }}
  replicas: {{ $settings.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "partwise.roleLabels" $pod | nindent 6 }}
  template: {{- include "partwise.pod" $pod | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "partwise.name" $ }}-{{ $role }}
  labels: {{- include "partwise.roleLabels" $pod | nindent 4 }}
spec:
  maxUnavailable: {{ ternary "1" "25%" (eq $role "coordinator") }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "partwise.roleLabels" $pod | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "partwise.name" $ }}-{{ $role }}
  labels: {{- include "partwise.roleLabels" $pod | nindent 4 }}
spec:
  selector: {{- include "partwise.roleLabels" $pod | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: http }
{{- end }}
