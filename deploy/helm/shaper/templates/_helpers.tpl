{{- define "shaper.fullname" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-shaper") (contains "shaper" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "shaper.selector" -}}
app.kubernetes.io/name: shaper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "shaper.labels" -}}
{{ include "shaper.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "shaper.metadata" -}}
name: {{ include "shaper.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "shaper.labels" . | nindent 2 }}
{{- end -}}

{{- define "shaper.image" -}}
{{- if not (or .tag .digest) }}{{ fail "set image.tag or image.digest" }}{{ end -}}
{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}

{{/* shaper's own default name follows the sink's address, which a rollout may change. */}}
{{- define "shaper.name" -}}
{{- .Values.config.name | default (include "shaper.fullname" .) -}}
{{- end -}}

{{- define "shaper.config" -}}
{{- $own := dict "name" (include "shaper.name" .) "admin" (dict "listen" (printf "0.0.0.0:%d" (int .Values.adminPort)) "token" "${SHAPER_ADMIN_TOKEN}") -}}
{{- mergeOverwrite (deepCopy .Values.config) $own | toYaml -}}
{{- end -}}
