{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "mcm.metadata" (list $ .serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "mcm.selectorLabels" $ | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .serviceMonitor.interval }}
      # Or a target label named cluster would turn ours into exported_cluster.
      honorLabels: true
      {{- if ne .clusterLabel "cluster" }}
      metricRelabelings:
        - {action: replace, sourceLabels: [cluster], targetLabel: {{ .clusterLabel }}}
        - {action: labeldrop, regex: cluster}
      {{- end }}
{{- end }}
{{- end }}
