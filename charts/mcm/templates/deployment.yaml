{{- include "mcm.checks" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "mcm.metadata" (list . dict) | nindent 2 }}
spec:
  {{- /* A dry run takes no Lease, so a second replica would only repeat the first one's calls. */}}
  replicas: {{ ternary (min 1 .Values.replicas) .Values.replicas .Values.dryRun }}
  selector:
    matchLabels: {{- include "mcm.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "mcm.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "mcm.pod" . | nindent 6 }}
      # Begun deletions get 20 s, and releasing the Lease on a slow API server up to 16 s more.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "mcm.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: mcm
          {{- include "mcm.container" . | nindent 10 }}
          args:
            - run
            - {{ ternary "--all-namespaces" (print "--namespace=" .Release.Namespace) .Values.allNamespaces }}
            - --machine-api={{ .Values.machineAPI }}
            - --controllers={{ join "," .Values.controllers }}
            {{- with .Values.deletion }}
            - --deletion={{ . }}
            {{- end }}
            {{- with .Values.gracePeriod }}
            - --orphan-grace-period={{ . }}
            {{- end }}
            {{- with .Values.quarantine }}
            - --quarantine={{ . }}
            {{- end }}
            - --cache-check-period={{ .Values.cacheCheckPeriod }}
            {{- if has "vm-locks" .Values.controllers }}
            - --vm-locks={{ .Values.vmLocks }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - --leader-elect-resource-name={{ include "mcm.lease" . }}
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            {{- end }}
            {{- with .Values.clusterSelector }}
            - {{ print "--cluster-selector=" . | quote }}
            {{- end }}
            {{- if or .Values.rbac.readAllMachines .Values.allNamespaces }}
            - --require-all-machines
            {{- else }}
            - --require-all-machines=false
            {{- end }}
            {{- if .Values.ambientCredentials }}
            - --ambient-credentials
            {{- end }}
            {{- with .Values.target.kubeconfigSecret }}
            - --target-kubeconfig-secret={{ . }}
            {{- end }}
            {{- with .Values.target.kubeconfig }}
            - {{ print "--target-kubeconfig=" . | quote }}
            {{- if hasPrefix "/" . }}
            - --control-kubeconfig=inClusterConfig
            {{- end }}
            {{- end }}
            - {{ print "--address=" .Values.address | quote }}
            - --port={{ .Values.port }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
