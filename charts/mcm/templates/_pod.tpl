{{/* What the pods of the Deployment and of the unlock Job have in common. */}}
{{- define "mcm.pod" -}}
serviceAccountName: {{ include "mcm.serviceAccount" . | quote }}
automountServiceAccountToken: true
enableServiceLinks: false
{{- range list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if get $.Values . }}
{{- pick $.Values . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
volumes:
  # In memory, in case an SDK or a credential plugin writes a key there.
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 16Mi}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "mcm.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- $env := .Values.extraEnv }}
{{- with .Values.openstack.authURLs }}
{{- $env = append $env (dict "name" "MCM_OPENSTACK_AUTH_URLS" "value" (join "," .)) }}
{{- end }}
{{- with $env }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  - name: tmp
    mountPath: /tmp
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
