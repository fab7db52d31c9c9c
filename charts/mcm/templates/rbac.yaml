{{- if .Values.rbac.create }}
{{- $home := .Release.Namespace }}
{{- $target := .Values.target }}
{{- $implied := not (or $target.kubeconfig $target.kubeconfigSecret .Values.allNamespaces) }}
{{- $isTarget := and (ne .Values.machineAPI "cluster-api") (or $implied (eq $target.kubeconfig "inClusterConfig")) }}
{{- $served := ternary "" $home .Values.allNamespaces }}

{{- $grants := list (list $served "machines") (list $home "lease") (list "" "global") }}
{{- if $isTarget }}
  {{- $grants = concat $grants (list (list "" "target") (list "default" "targetDefault")) }}
{{- end }}
{{- if not .Values.allNamespaces }}
  {{- range .Values.rbac.credentialNamespaces }}
    {{- $grants = append $grants (list . "credentials") }}
  {{- end }}
{{- end }}
{{- include "mcm.roles" (dict "root" . "grants" $grants "subjects" (include "mcm.subjects" . | fromYamlArray)) }}

{{- $grants = list (list $served "viewer") (list $home "readLease") (list "" "viewerGlobal") }}
{{- include "mcm.roles" (dict "root" . "grants" $grants "subjects" .Values.rbac.viewers "suffix" "viewer") }}

{{- $grants = list (list $served "approver") (list $home "readLease") (list "" "approverGlobal") }}
{{- include "mcm.roles" (dict "root" . "grants" $grants "subjects" .Values.rbac.approvers "suffix" "approver") }}
{{- end }}
