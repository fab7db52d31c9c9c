{{- if .Values.rbac.create }}
{{- $home := .Release.Namespace }}
{{- $target := .Values.target }}
{{- $implied := not (or $target.kubeconfig $target.kubeconfigSecret .Values.allNamespaces) }}
{{- $isTarget := and (ne .Values.machineAPI "cluster-api") (or $implied (eq $target.kubeconfig "inClusterConfig")) }}

{{- /* Pairs of a namespace, which is empty for the ClusterRole, and a list in _rules.tpl. */}}
{{- $grants := list (list (ternary "" $home .Values.allNamespaces) "machines") (list $home "lease") (list "" "global") }}
{{- if $isTarget }}
  {{- $grants = concat $grants (list (list "" "target") (list "default" "targetDefault")) }}
{{- end }}
{{- if not .Values.allNamespaces }}
  {{- range .Values.rbac.credentialNamespaces }}
    {{- $grants = append $grants (list . "credentials") }}
  {{- end }}
{{- end }}

{{- $roles := dict }}
{{- range $grants }}
  {{- $rules := include (print "mcm.rules." (last .)) $ | fromYamlArray | default list }}
  {{- $_ := concat (get $roles (first .) | default list) $rules | uniq | set $roles (first .) }}
{{- end }}

{{- range $namespace, $rules := $roles }}
{{- if $rules }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $name := include (eq $namespace $home | ternary "mcm.name" "mcm.globalName") $ }}
{{- $metadata := dict "name" $name "labels" (include "mcm.labels" $ | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "mcm.serviceAccount" $ | quote }}
    namespace: {{ $home | quote }}
{{- end }}
{{- end }}
{{- end }}
