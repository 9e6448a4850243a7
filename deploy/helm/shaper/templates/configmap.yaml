{{- include "shaper.checkConfig" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "shaper.metadata" . | nindent 2 }}
data:
  shaper.yaml: | {{- include "shaper.config" . | nindent 4 }}
