{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $settings := . }}
{{- $unknown := .disabled }}
{{- $groups := list }}
{{- range (include "mcm.queries" (list $ "files/alerts.yaml") | fromYaml).groups }}
  {{- $rules := list }}
  {{- range .rules }}
    {{- $unknown = without $unknown .alert }}
    {{- $_ := merge .labels (dict "namespace" $.Release.Namespace "job" (include "mcm.name" $)) ($settings.alertLabels | default dict) }}
    {{- if $settings.runbookURL }}
      {{- $_ := printf "%s#%s" $settings.runbookURL (lower .alert) | set .annotations "runbook_url" }}
    {{- end }}
    {{- if not (has .alert $settings.disabled) }}
      {{- $rules = append $rules . }}
    {{- end }}
  {{- end }}
  {{- if and $rules (has .name (append $.Values.controllers "process")) }}
    {{- $groups = append $groups (dict "name" (print "mcm-safety." .name) "rules" $rules) }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "monitoring.alerts.disabled: there is no alert %s; docs/runbook.md lists them" (first .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "mcm.metadata" (list $ .labels) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}
