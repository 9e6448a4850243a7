{{/* Refuses a config that holds a secret, or that could differ from pod to pod. No message shows a value. */}}
{{- define "shaper.checkConfig" -}}
  {{- if dig "admin" "listen" "" .Values.config | toString | ne "" -}}
    {{- fail "config.admin.listen: the probes depend on it; set adminPort instead" -}}
  {{- end -}}
  {{- if dig "admin" "token" "" .Values.config | toString | ne "" -}}
    {{- fail "config.admin.token: the commands in the pod need it too; set secretEnv.SHAPER_ADMIN_TOKEN instead" -}}
  {{- end -}}
  {{- if dig "sink" "sql" "dsn" "" .Values.config | toString | regexMatch `(?i)^\s*sqlite` -}}
    {{- fail "config.sink.sql.dsn: a pod has no lasting disk for SQLite; use a database server" -}}
  {{- end -}}
  {{- range $name, $text := .Values.env -}}
    {{- if hasKey $.Values.secretEnv $name -}}
      {{- fail (printf "env.%s: it is in secretEnv too; keep one" $name) -}}
    {{- end -}}
    {{- if or (regexMatch `(?i)(password|token|secret)$` $name) (include "shaper.hasCredentials" $text) -}}
      {{- fail (printf "env.%s: a secret would be readable in the Deployment; use secretEnv" $name) -}}
    {{- end -}}
  {{- end -}}
  {{- include "shaper.checkNode" (list .Values "config" .Values.config) -}}
{{- end -}}

{{- define "shaper.checkNode" -}}
  {{- $values := index . 0 }}{{ $path := index . 1 }}{{ $node := index . 2 -}}
  {{- if kindIs "map" $node -}}
    {{- range $key, $child := $node -}}
      {{- /* shaper takes other spellings too, which these checks would miss. */ -}}
      {{- if not (or (regexMatch `^[a-z0-9_]+$` $key) (regexMatch `\.(headers|columns|params|overrides)$` $path)) -}}
        {{- fail (printf "%s.%s: write keys in lower case, with underscores" $path $key) -}}
      {{- end -}}
      {{- include "shaper.checkNode" (list $values (print $path "." $key) $child) -}}
    {{- end -}}
  {{- else if kindIs "slice" $node -}}
    {{- range $node }}{{ include "shaper.checkNode" (list $values $path .) }}{{ end -}}
  {{- else if not (kindIs "invalid" $node) -}}
    {{- include "shaper.checkSecret" (list $path (include "shaper.publicText" (list $values $path (toString $node)))) -}}
  {{- end -}}
{{- end -}}

{{/* What a value shows to someone who cannot read Secrets. */}}
{{- define "shaper.publicText" -}}
  {{- $values := index . 0 }}{{ $path := index . 1 }}{{ $text := index . 2 | replace "$${" "$ {" -}}
  {{- range $reference := regexFindAll `\$\{[^}]*\}` $text -1 -}}
    {{- $parts := $reference | trimPrefix "${" | trimSuffix "}" | splitn ":-" 2 -}}
    {{- $name := $parts._0 }}{{ $public := $parts._1 | default "" -}}
    {{- $secret := regexReplaceAll `^file:/run/secrets/([^/]+)/[^/]+$` $name "${1}" -}}
    {{- if hasKey $values.env $name -}}
      {{- $public = print (get $values.env $name) $public -}}
    {{- else if not (or (hasKey $values.secretEnv $name) (and (ne $secret $name) (has $secret $values.secretFiles))) -}}
      {{- fail (printf "%s: ${%s} is not from env, secretEnv or secretFiles, so it is missing or may differ between pods, and pods that differ each send the whole rate" $path $name) -}}
    {{- end -}}
    {{- $text = replace $reference $public $text -}}
  {{- end -}}
  {{- $text -}}
{{- end -}}

{{- define "shaper.checkSecret" -}}
  {{- $path := index . 0 }}{{ $text := index . 1 -}}
  {{- $found := include "shaper.hasCredentials" $text -}}
  {{- if regexMatch `(?i)\.(headers|params)\..*(authorization|cookie|password|secret|token|api[-_]?key)` $path -}}
    {{- /* A scheme's name and placeholders are no secret. */ -}}
    {{- $found = regexReplaceAll `^[A-Za-z]+ |^[\w-]+=$|\{\{.*?\}\}` $text "" | trim -}}
  {{- else if regexMatch `^config\.sink\.sql\.columns\.` $path -}}
  {{- else if regexMatch `[._](password|token|secrets?)$` $path -}}
    {{- $found = trimAll ", " $text -}}
  {{- else if eq $path "config.source.nats.url" -}}
    {{- /* To NATS, a user without a password is a token. */ -}}
    {{- $found = or $found (regexMatch `(^|,|//)\s*[^/:@,\s]+@` $text) -}}
  {{- end -}}
  {{- if $found -}}
    {{- fail (printf "%s: a secret would be readable in the ConfigMap; write ${VAR} with secretEnv, or ${file:/run/secrets/NAME/KEY} with secretFiles" $path) -}}
  {{- end -}}
{{- end -}}

{{- define "shaper.hasCredentials" -}}
  {{- if regexMatch `(?i)(^|,|://)\s*[^/:@,\s]*:[^/@\s]+@|[?&][\w-]*(password|secret|token|api[-_]?key)=[^&{]` . }}yes{{ end -}}
{{- end -}}
