{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "shaper.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A pod that cannot reach its broker must not block the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "shaper.selector" . | nindent 6 }}
{{- end }}
