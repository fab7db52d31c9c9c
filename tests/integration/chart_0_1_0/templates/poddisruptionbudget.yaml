{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) (not .Values.dryRun) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "mcm.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "mcm.selectorLabels" . | nindent 6 }}
{{- end }}
