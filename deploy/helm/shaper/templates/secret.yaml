{{- if not .Values.secretEnv.SHAPER_ADMIN_TOKEN -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "shaper.fullname" .) -}}
apiVersion: v1
kind: Secret
metadata: {{- include "shaper.metadata" . | nindent 2 }}
data:
  admin-token: {{ dig "data" "admin-token" (randAlphaNum 32 | b64enc) $existing | quote }}
{{- end }}
