{{- range $name, $spec := .Values.policies }}
---
apiVersion: safety.mcm.internal/v1alpha1
kind: OrphanPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "mcm.labels" $ | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
