{{/*
A release that sets locks also creates a ConfigMap, which Helm never removes by itself. Only a successful
unlock Job does. So the locks are not forgotten after a failed upgrade or a rollback.
Its name ignores the overrides, which an upgrade may change.
*/}}
{{- define "mcm.locks.marker" -}}
{{ .Release.Name }}-mcm-vm-locks
{{- end }}

{{/* Not empty if this revision sets locks. */}}
{{- define "mcm.locks.on" -}}
{{ if and (has "vm-locks" .Values.controllers) (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{/* Not empty if this revision sets locks, or if an earlier one did and they have not been released. */}}
{{- define "mcm.locks.exist" -}}
{{- if include "mcm.locks.on" . }}true
{{- else if .Release.IsUpgrade }}
  {{- if lookup "v1" "ConfigMap" .Release.Namespace (include "mcm.locks.marker" .) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The annotations of a hook. Takes its events and its weight. */}}
{{- define "mcm.hook" -}}
helm.sh/hook: {{ first . }}
helm.sh/hook-weight: {{ last . | quote }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
