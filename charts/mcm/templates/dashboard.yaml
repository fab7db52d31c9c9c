{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
{{- $file := include "mcm.queries" (list $ "files/dashboard.yaml") | fromYaml }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- $x := 0 }}
{{- $y := 0 }}
{{- range $file.panels }}
  {{- if has .of (append $.Values.controllers "process") }}
    {{- $stat := not .legend }}
    {{- $width := ternary 4 8 $stat }}
    {{- if gt (add $x $width) 24 }}{{ $x = 0 }}{{ $y = add $y 8 }}{{ end }}
    {{- $steps := list (dict "color" "green" "value" nil) }}
    {{- if .alarm }}{{ $steps = append $steps (dict "color" "red" "value" 1) }}{{ end }}
    {{- $defaults := dict "unit" (.unit | default "short") "min" 0 "thresholds" (dict "mode" "absolute" "steps" $steps) }}
    {{- $query := dict "refId" "A" "expr" .query "legendFormat" (.legend | default "") "instant" $stat "range" (not $stat) }}
    {{- $panels = append $panels (dict
      "id" (len $panels | add1)
      "type" (ternary "stat" "timeseries" $stat)
      "title" .title
      "datasource" $source
      "gridPos" (dict "x" $x "y" $y "w" $width "h" (ternary 4 8 $stat))
      "fieldConfig" (dict "defaults" $defaults "overrides" list)
      "targets" (list $query)
    ) }}
    {{- $x = add $x $width }}
  {{- end }}
{{- end }}
{{- $dashboard := merge $file.dashboard (dict
  "uid" (print "mcm-safety-" (include "mcm.globalName" $ | sha256sum | trunc 12))
  "title" (printf "mcm (%s/%s)" $.Release.Namespace $.Release.Name)
  "panels" $panels
) }}
{{- $metadata := include "mcm.metadata" (list $ .labels) | fromYaml }}
{{- /* Grafana's sidecar puts the keys of all ConfigMaps into one folder. */}}
apiVersion: v1
kind: ConfigMap
metadata: {{- set $metadata "name" (print $metadata.name "-dashboard") | toYaml | nindent 2 }}
data:
  {{ $dashboard.uid }}.json: | {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
{{- end }}
