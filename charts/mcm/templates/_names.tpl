{{- define "mcm.name" -}}
{{- $prefix := .Values.nameOverride | default "mcm" }}
{{- $name := hasPrefix $prefix .Release.Name | ternary .Release.Name (printf "%s-%s" $prefix .Release.Name) }}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where a release's name alone is not unique. */}}
{{- define "mcm.globalName" -}}
mcm-safety:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "mcm.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "mcm.name" .) }}
{{- end }}

{{/* The name that `mcm run` would choose, so that a run by hand and the release exclude each other. */}}
{{- define "mcm.lease" -}}
mcm-safety{{ with trim .Values.clusterSelector }}-{{ toJson . | sha256sum | trunc 8 }}{{ end }}
{{- end }}

{{/* No value changes these, because a Deployment's selector is immutable. */}}
{{- define "mcm.selectorLabels" -}}
app.kubernetes.io/name: mcm-safety
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* commonLabels yield to the chart's own. */}}
{{- define "mcm.labels" -}}
{{- $own := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service }}
{{- merge (include "mcm.selectorLabels" . | fromYaml) $own .Values.commonLabels | toYaml }}
{{- end }}

{{/* Takes the root and further labels, which yield to the chart's own. */}}
{{- define "mcm.metadata" -}}
{{- $root := first . -}}
name: {{ include "mcm.name" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (include "mcm.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Takes the root and the name of a file with PromQL, and fills in its placeholders. */}}
{{- define "mcm.queries" -}}
{{- $root := first . -}}
{{- $root.Files.Get (last .)
  | replace "$RELEASE" (printf "namespace=%q, job=%q" $root.Release.Namespace (include "mcm.name" $root))
  | replace "$CLUSTER" $root.Values.monitoring.clusterLabel
  | replace "$STALE_MINUTES" (toString $root.Values.monitoring.alerts.listingStaleMinutes)
  | replace "$PAUSE_HOURS" (toString $root.Values.monitoring.alerts.pauseHours)
  | replace "$SUSPECT_HOURS" (toString $root.Values.monitoring.alerts.suspectHours) }}
{{- end }}
