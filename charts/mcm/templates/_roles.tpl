{{/*
Renders one role for each namespace of `grants`, and binds it if there are `subjects`. It takes a dict:
  root         the chart's root
  grants       pairs of a namespace, which is empty for the ClusterRole, and a list in _rules.tpl
  subjects     whom to bind
  suffix       optional; ends the objects' names
  annotations  optional
*/}}
{{- define "mcm.roles" -}}
{{- $root := .root }}
{{- $roles := dict }}
{{- range .grants }}
  {{- $rules := include (print "mcm.rules." (last .)) $root | fromYamlArray | default list }}
  {{- $_ := concat (get $roles (first .) | default list) $rules | uniq | set $roles (first .) }}
{{- end }}

{{- range $namespace, $rules := $roles }}
{{- if $rules }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $name := include (eq $namespace $root.Release.Namespace | ternary "mcm.name" "mcm.globalName") $root }}
{{- with $.suffix }}{{ $name = print $name ":" . }}{{ end }}
{{- $metadata := dict "name" $name "labels" (include "mcm.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
{{- with $.annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
{{- with $.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The release's ServiceAccount, as a list of subjects. */}}
{{- define "mcm.subjects" -}}
- kind: ServiceAccount
  name: {{ include "mcm.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
