{{- /*
Releases the locks after an uninstall, and after an upgrade that takes vm-locks out of the controllers. The Job
runs afterwards, and waits until the Lease shows no controller that locks, which would lock the VMs again.
A dry run and replicas=0 release nothing, because people use them to make mcm stand still.
*/}}
{{- if include "mcm.locks.exist" . }}
{{- $home := .Release.Namespace }}
{{- $events := has "vm-locks" .Values.controllers | ternary "post-delete" "post-delete,post-upgrade,post-rollback" }}
{{- if include "mcm.locks.on" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mcm.locks.marker" . }}
  namespace: {{ $home | quote }}
  labels: {{- include "mcm.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  note: VMs may have this release's deletion locks. `mcm unlock --all` releases them.
{{- end }}

{{- if .Values.serviceAccount.create }}
---
# The uninstall has deleted the ServiceAccount. It returns under its own name, which a cloud's identity trusts.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "mcm.serviceAccount" . | quote }}
  namespace: {{ $home | quote }}
  labels: {{- include "mcm.labels" . | nindent 4 }}
  annotations: {{- include "mcm.hook" (list "post-delete" 0) | nindent 4 }}
    # If a failed Job leaves it behind, these let a new installation adopt it.
    meta.helm.sh/release-name: {{ .Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $home | quote }}
    {{- with .Values.serviceAccount.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $grants := list (list (ternary "" $home .Values.allNamespaces) "unlock") (list $home "readLease") (list "" "selector") }}
{{- if not .Values.allNamespaces }}
  {{- range .Values.rbac.credentialNamespaces }}
    {{- $grants = append $grants (list . "secrets") }}
  {{- end }}
{{- end }}
{{- include "mcm.roles" (dict
  "root" .
  "grants" $grants
  "subjects" (include "mcm.subjects" . | fromYamlArray)
  "suffix" "unlock"
  "annotations" (include "mcm.hook" (list $events 0) | fromYaml)
) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "mcm.name" . | trunc 56 | trimSuffix "-" }}-unlock
  namespace: {{ $home | quote }}
  labels: {{- include "mcm.labels" . | nindent 4 }}
  annotations: {{- include "mcm.hook" (list $events 1) | nindent 4 }}
spec:
  backoffLimit: 1
  template:
    metadata:
      {{- /* Another name, so that the Service and the disruption budget do not select this pod. */}}
      {{- $own := dict "app.kubernetes.io/name" "mcm-safety-unlock" }}
      labels: {{- merge $own (include "mcm.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "mcm.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: unlock
          {{- include "mcm.container" . | nindent 10 }}
          args:
            - unlock
            - --all
            - --yes
            - --wait=2m
            - --ignore-not-found
            - {{ ternary "--all-namespaces" (print "--namespace=" $home) .Values.allNamespaces }}
            - --machine-api=gardener
            - --leader-elect-resource-name={{ include "mcm.lease" . }}
            - --leader-elect-resource-namespace={{ $home }}
            {{- with .Values.clusterSelector }}
            - {{ print "--cluster-selector=" . | quote }}
            {{- end }}
            {{- if .Values.ambientCredentials }}
            - --ambient-credentials
            {{- end }}
            {{- range .Values.extraArgs }}
            {{- if regexMatch "^--cloud-(qps|list-timeout)=" . }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
---
# Helm gets here only if the Job has succeeded. It then replaces the marker with this one, and deletes that.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mcm.locks.marker" . }}
  namespace: {{ $home | quote }}
  labels: {{- include "mcm.labels" . | nindent 4 }}
  annotations: {{- include "mcm.hook" (list $events 2) | nindent 4 }}
{{- end }}
