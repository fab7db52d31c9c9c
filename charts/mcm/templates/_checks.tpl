{{/* The checks for which the schema would give no useful message. */}}
{{- define "mcm.checks" -}}
{{- $target := .Values.target }}
{{- range $name, $spec := .Values.policies }}
{{- $selector := get $spec "clusterSelector" | default dict }}
{{- if not (or $.Values.allNamespaces (get $selector "matchLabels") (get $selector "matchExpressions")) }}
{{- fail (printf "policies.%s would bind every namespace's cluster; give it a clusterSelector, or set deletion, gracePeriod and quarantine instead" $name) }}
{{- end }}
{{- end }}
{{- if and $target.kubeconfig $target.kubeconfigSecret }}
  {{- fail "target: kubeconfig and kubeconfigSecret are both set; keep one" }}
{{- end }}
{{- $capi := eq .Values.machineAPI "cluster-api" }}
{{- if and $capi (or $target.kubeconfigSecret (not (has $target.kubeconfig (list "" "none")))) }}
  {{- fail "target: a Cluster API cluster has its own kubeconfig Secret; unset target, or change machineAPI" }}
{{- end }}
{{- $none := eq $target.kubeconfig "none" }}
{{- $unnamed := and .Values.allNamespaces (not $target.kubeconfig) (not $target.kubeconfigSecret) }}
{{- range .Values.controllers }}
  {{- $gardenerOnly := has . (list "vm-locks" "overshooting" "unmanaged-nodes" "l4-health-checks") }}
  {{- if and $capi $gardenerOnly }}
    {{- fail (printf "controllers: %s serves only Gardener; remove it, or change machineAPI" .) }}
  {{- end }}
  {{- $needsTarget := not (has . (list "orphan-vms" "vm-locks" "overshooting")) }}
  {{- if and $needsTarget (or $none (and $unnamed (or $gardenerOnly (eq $.Values.machineAPI "gardener")))) }}
    {{- fail (printf "controllers: %s needs a target cluster; remove it, or name one under target" .) }}
  {{- end }}
{{- end }}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) }}
  {{- fail "serviceAccount: create is false and name is empty; name the ServiceAccount to use" }}
{{- end }}

{{- /* RBAC, the probes and the Lease follow from the values, so a flag must not overrule them. */}}
{{- $owned := dict
  "address" "set address"
  "all-namespaces" "set allNamespaces"
  "ambient-credentials" "set ambientCredentials"
  "cache-check-period" "set cacheCheckPeriod"
  "cluster-selector" "set clusterSelector"
  "control-kubeconfig" "install the release where the Machines are"
  "controllers" "set controllers"
  "deletion" "set deletion"
  "dry-run" "set dryRun"
  "kubeconfig" "set target.kubeconfig"
  "leader-elect" "remove it"
  "leader-elect-resource-name" "remove it"
  "leader-elect-resource-namespace" "remove it"
  "machine-api" "set machineAPI"
  "namespace" "install the release in that namespace"
  "once" "remove it"
  "port" "set port"
  "quarantine" "set quarantine"
  "require-all-machines" "set rbac.readAllMachines"
  "target-kubeconfig" "set target.kubeconfig"
  "target-kubeconfig-secret" "set target.kubeconfigSecret"
  "vm-locks" "set vmLocks"
}}
{{- if .Values.gracePeriod }}
  {{- $_ := set $owned "orphan-grace-period" "set only gracePeriod" }}
{{- end }}
{{- $others := .Files.Lines "files/extra-args.txt" | compact }}
{{- range .Values.extraArgs }}
  {{- $flag := splitList "=" . | first }}
  {{- with get $owned (trimPrefix "--" $flag) }}
    {{- fail (printf "extraArgs: the chart decides %s; %s" $flag .) }}
  {{- end }}
  {{- if not (has $flag $others) }}
    {{- fail (printf "extraArgs: `mcm run` has no flag %s; use one of %s" $flag (join ", " $others)) }}
  {{- end }}
{{- end }}
{{- range $variable := .Values.extraEnv }}
  {{- if hasPrefix "MCM_" .name }}
    {{- with get $owned (trimPrefix "MCM_" .name | lower | replace "_" "-") }}
      {{- fail (printf "extraEnv: the chart decides %s; %s" $variable.name .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
