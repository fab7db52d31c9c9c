{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "mcm.metadata" (list $ dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "mcm.selectorLabels" $ | nindent 6 }}
  {{- /* Policies add up, so a rule that allowed all egress would undo a namespace's own restrictions. */}}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{protocol: TCP, port: {{ $.Values.port }}}]
      {{- with .metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with .egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
