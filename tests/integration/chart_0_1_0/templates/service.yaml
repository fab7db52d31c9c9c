apiVersion: v1
kind: Service
metadata: {{- include "mcm.metadata" (list . dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # Each replica is scraped by itself, also one that cannot finish starting: its metrics say why.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "mcm.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.port }}
      targetPort: metrics
