{{/* Each of these gives a list of RBAC rules, which may be empty. _roles.tpl makes roles of them. */}}

{{/* Wherever the Machines are: in the release's namespace, or in all. */}}
{{- define "mcm.rules.machines" -}}
{{- $on := .Values.controllers }}
{{- $writes := not .Values.dryRun }}
{{- $collects := has "orphan-vms" $on }}
{{- $locks := has "vm-locks" $on }}
{{- $gardener := ne .Values.machineAPI "cluster-api" }}
{{- $capi := ne .Values.machineAPI "gardener" }}
{{- if $gardener }}
- {apiGroups: [machine.sapcloud.io], resources: [machineclasses], verbs: [list, watch]}
  {{- if or $collects $locks (has "overshooting" $on) (has "unmanaged-nodes" $on) }}
- {apiGroups: [machine.sapcloud.io], resources: [machines], verbs: [list, watch]}
  {{- end }}
{{- end }}
{{- if has "overshooting" $on }}
- apiGroups: [machine.sapcloud.io]
  resources: [machinesets, machinedeployments]
  verbs: [list, watch{{ if $writes }}, get, patch{{ end }}]
  {{- if $writes }}
- {apiGroups: [machine.sapcloud.io], resources: [machinesets/status, machinedeployments/status], verbs: [patch]}
  {{- end }}
{{- end }}
{{- if $capi }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch{{ if $collects }}, get{{ end }}]}
  {{- if or $collects $locks }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsmachines, azuremachines, gcpmachines, openstackmachines]
  verbs: [list, watch]
  {{- end }}
  {{- if $collects }}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsclusters, azureclusters, gcpclusters, openstackclusters]
  verbs: [get]
- {apiGroups: [controlplane.cluster.x-k8s.io], resources: [awsmanagedcontrolplanes], verbs: [get]}
# For the selector in an identity's allowedNamespaces. In a Role, this reaches only the Role's own Namespace.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- end }}
{{- end }}
{{- if or $collects $locks }}
- apiGroups: [safety.mcm.internal]
  resources: [orphanvms]
  verbs: [list{{ if or $writes $locks }}, watch{{ end }}{{ if $writes }}, patch{{ end }}]
- apiGroups: [safety.mcm.internal]
  resources: [guardedclusters]
  verbs: [get{{ if $writes }}, list, watch, create{{ end }}]
  {{- if $writes }}
- {apiGroups: [safety.mcm.internal], resources: [guardedclusters/status], verbs: [patch]}
  {{- end }}
{{- end }}
{{- if and $writes $collects }}
- {apiGroups: [safety.mcm.internal], resources: [orphanvms, guardedclusters], verbs: [create, delete]}
{{- end }}
{{- if and $writes (or $collects $locks (has "overshooting" $on)) }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- if or $capi $collects $locks (has "l4-health-checks" $on) (hasPrefix "shoot-access-" .Values.target.kubeconfigSecret) }}
{{ include "mcm.rules.credentials" . }}
{{- else if .Values.target.kubeconfigSecret }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .Values.target.kubeconfigSecret }}], verbs: [get]}
{{- end }}
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "mcm.rules.secrets" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
  {{- with .Values.rbac.secretNames }}
  resourceNames: {{ append . $.Values.target.kubeconfigSecret | compact | uniq | toJson }}
  {{- end }}
{{- end }}

{{- define "mcm.rules.credentials" -}}
{{ include "mcm.rules.secrets" . }}
{{- if and (ne .Values.machineAPI "gardener") (has "orphan-vms" .Values.controllers) }}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [azureclusteridentities], verbs: [get]}
{{- end }}
{{- end }}

{{/* For Gardener, a selector applies to the labels of Namespaces. */}}
{{- define "mcm.rules.selector" -}}
{{- if and .Values.clusterSelector (ne .Values.machineAPI "cluster-api") }}
- {apiGroups: [""], resources: [namespaces], verbs: [list]}
{{- end }}
{{- end }}

{{/* What no Role can grant, even for one namespace. */}}
{{- define "mcm.rules.global" -}}
{{- $wide := and .Values.rbac.readAllMachines (not .Values.allNamespaces) }}
{{ include "mcm.rules.selector" . }}
{{- if and .Values.allNamespaces (not .Values.dryRun) }}
# Only its Lease shows whether a controller of release 0.2.0 still has a cluster.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- end }}
{{- if .Values.target.kubeconfigSecret }}
# It names the shoot's generic token kubeconfig.
- apiGroups: [extensions.gardener.cloud]
  resources: [clusters]
  verbs: [get]
  {{- if not .Values.allNamespaces }}
  resourceNames: [{{ quote .Release.Namespace }}]
  {{- end }}
{{- end }}
{{- $collects := has "orphan-vms" .Values.controllers }}
{{- $locks := has "vm-locks" .Values.controllers }}
{{- if and $wide (or $locks (has "unmanaged-nodes" .Values.controllers) (and $collects (ne .Values.machineAPI "cluster-api"))) }}
- {apiGroups: [machine.sapcloud.io], resources: [machines], verbs: [list, watch]}
{{- end }}
{{- if or $collects $locks }}
- {apiGroups: [safety.mcm.internal], resources: [orphanpolicies], verbs: [list{{ if not .Values.dryRun }}, watch{{ end }}]}
  {{- if ne .Values.machineAPI "cluster-api" }}
# A policy selects a Gardener cluster by the labels of its Namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get{{ if not .Values.dryRun }}, list, watch{{ end }}]
    {{- if not .Values.allNamespaces }}
  resourceNames: [{{ quote .Release.Namespace }}]
    {{- end }}
  {{- end }}
{{- end }}
{{- if and $wide (or $collects $locks) }}
- {apiGroups: [safety.mcm.internal], resources: [orphanvms], verbs: [list]}
{{- end }}
{{- if and $collects (ne .Values.machineAPI "gardener") }}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsclustercontrolleridentities, awsclusterroleidentities, awsclusterstaticidentities, openstackclusteridentities]
  verbs: [get]
  {{- if $wide }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
# To tell a Cluster from one of its name in another namespace. On AWS and OpenStack the marks do that.
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [azureclusters, gcpclusters], verbs: [get]}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsmachines, azuremachines, gcpmachines, openstackmachines]
  verbs: [list, watch]
  {{- end }}
{{- end }}
{{- end }}

{{/* In the target cluster. examples/target-rbac.yaml has the same for a target that is not this cluster. */}}
{{- define "mcm.rules.target" -}}
{{- $on := .Values.controllers }}
{{- $writes := not .Values.dryRun }}
{{- if or (has "orphan-vms" $on) (has "vm-locks" $on) }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
{{- if has "unmanaged-nodes" $on }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list{{ if $writes }}, patch{{ end }}]}
{{- end }}
{{- if has "node-readiness" $on }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch{{ if $writes }}, get, patch{{ end }}]}
- apiGroups: [readiness.node.x-k8s.io]
  resources: [nodereadinessrules]
  verbs: [list, watch{{ if $writes }}, get, patch{{ end }}]
  {{- if $writes }}
- {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules/status], verbs: [patch]}
  {{- end }}
{{- end }}
{{- if has "l4-health-checks" $on }}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch{{ if $writes }}, patch{{ end }}]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  {{- if $writes }}
- {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
{{- end }}
{{- end }}

{{/* Kubernetes keeps the Events of Nodes and of cluster-scoped rules in the namespace default. */}}
{{- define "mcm.rules.targetDefault" -}}
{{- if and (has "node-readiness" .Values.controllers) (not .Values.dryRun) }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- end }}

{{- define "mcm.rules.lease" -}}
{{- if not .Values.dryRun }}
# RBAC cannot limit create to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "mcm.lease" . }}], verbs: [get, patch]}
{{- end }}
{{- end }}

{{- define "mcm.rules.readLease" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "mcm.lease" . }}], verbs: [get]}
{{- end }}

{{/* For `mcm status`. */}}
{{- define "mcm.rules.viewer" -}}
- {apiGroups: [safety.mcm.internal], resources: [orphanvms, guardedclusters], verbs: [get, list, watch]}
# For the labels by which a policy's pause selects a cluster, and the claims that `mcm explain` shows.
{{- if ne .Values.machineAPI "cluster-api" }}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [machine.sapcloud.io], resources: [machines], verbs: [list]}
{{- end }}
{{- if ne .Values.machineAPI "gardener" }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list]}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [awsmachines, azuremachines, gcpmachines, openstackmachines], verbs: [list]}
{{- end }}
{{- end }}

{{- define "mcm.rules.viewerGlobal" -}}
- {apiGroups: [safety.mcm.internal], resources: [orphanpolicies], verbs: [get, list, watch]}
{{- end }}

{{/* For `mcm approve`, `keep`, `restore`, `pause` and `resume`. Without delete, nobody can erase a history. */}}
{{- define "mcm.rules.approver" -}}
{{ include "mcm.rules.viewer" . }}
- {apiGroups: [safety.mcm.internal], resources: [orphanvms, guardedclusters], verbs: [create, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if ne .Values.machineAPI "cluster-api" }}
- {apiGroups: [machine.sapcloud.io], resources: [machineclasses], verbs: [list]}
{{- end }}
{{- if ne .Values.machineAPI "gardener" }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list]}
{{- end }}
{{- end }}

{{- define "mcm.rules.approverGlobal" -}}
{{ include "mcm.rules.viewerGlobal" . }}
{{- if .Values.allNamespaces }}
# For `mcm pause -A` and `mcm resume -A`. RBAC cannot limit create to a name; the admission policy does.
- {apiGroups: [safety.mcm.internal], resources: [orphanpolicies], verbs: [create]}
- {apiGroups: [safety.mcm.internal], resources: [orphanpolicies], resourceNames: [mcm-pause], verbs: [patch]}
{{- else if .Values.rbac.readAllMachines }}
# `mcm keep` checks that no other namespace's controller has begun to delete the VM.
- {apiGroups: [safety.mcm.internal], resources: [orphanvms], verbs: [list]}
{{- end }}
{{- end }}

{{/* For `mcm unlock --all`. */}}
{{- define "mcm.rules.unlock" -}}
- {apiGroups: [machine.sapcloud.io], resources: [machineclasses], verbs: [list]}
- {apiGroups: [safety.mcm.internal], resources: [orphanvms], verbs: [list]}
- {apiGroups: [safety.mcm.internal], resources: [guardedclusters], verbs: [get, list]}
- {apiGroups: [safety.mcm.internal], resources: [guardedclusters/status], verbs: [patch]}
{{ include "mcm.rules.secrets" . }}
{{- end }}
