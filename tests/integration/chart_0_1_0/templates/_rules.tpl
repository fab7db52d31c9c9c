{{/* Each of these gives a list of RBAC rules, which may be empty. */}}

{{/* Wherever the Machines are: in the release's namespace, or in all. */}}
{{- define "mcm.rules.machines" -}}
{{- $on := .Values.controllers }}
{{- $writes := not .Values.dryRun }}
{{- $collects := has "orphan-vms" $on }}
{{- $gardener := ne .Values.machineAPI "cluster-api" }}
{{- $capi := ne .Values.machineAPI "gardener" }}
{{- if $gardener }}
- {apiGroups: [machine.sapcloud.io], resources: [machineclasses], verbs: [list, watch]}
  {{- if or $collects (has "overshooting" $on) (has "unmanaged-nodes" $on) }}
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
  {{- if $collects }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsmachines, azuremachines, gcpmachines]
  verbs: [list]
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsclusters, azureclusters, gcpclusters]
  verbs: [get]
# For the selector in an identity's allowedNamespaces. In a Role, this reaches only the Role's own Namespace.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- end }}
{{- end }}
{{- if $collects }}
- apiGroups: [safety.mcm.internal]
  resources: [orphanvms]
  verbs: [list{{ if $writes }}, watch, create, patch, delete{{ end }}]
{{- end }}
{{- if and $writes (or $collects (has "overshooting" $on)) }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- if or $capi $collects (has "l4-health-checks" $on) }}
{{ include "mcm.rules.credentials" . }}
{{- else if .Values.target.kubeconfigSecret }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .Values.target.kubeconfigSecret }}], verbs: [get]}
{{- end }}
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "mcm.rules.credentials" -}}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- if and (ne .Values.machineAPI "gardener") (has "orphan-vms" .Values.controllers) }}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [azureclusteridentities], verbs: [get]}
{{- end }}
{{- end }}

{{/* What no Role can grant, even for one namespace. */}}
{{- define "mcm.rules.global" -}}
{{- $wide := and .Values.rbac.readAllMachines (not .Values.allNamespaces) }}
{{- if and .Values.clusterSelector (ne .Values.machineAPI "cluster-api") }}
- {apiGroups: [""], resources: [namespaces], verbs: [list]}
{{- end }}
{{- $collects := has "orphan-vms" .Values.controllers }}
{{- if and $wide (or (has "unmanaged-nodes" .Values.controllers) (and $collects (ne .Values.machineAPI "cluster-api"))) }}
- {apiGroups: [machine.sapcloud.io], resources: [machines], verbs: [list]}
{{- end }}
{{- if and $wide $collects }}
- {apiGroups: [safety.mcm.internal], resources: [orphanvms], verbs: [list]}
{{- end }}
{{- if and $collects (ne .Values.machineAPI "gardener") }}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsclustercontrolleridentities, awsclusterroleidentities, awsclusterstaticidentities]
  verbs: [get]
  {{- if $wide }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters, machines], verbs: [list]}
# To tell a Cluster from one of its name in another namespace. On AWS the VMs' tags do that.
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [azureclusters, gcpclusters], verbs: [get]}
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [awsmachines, azuremachines, gcpmachines]
  verbs: [list]
  {{- end }}
{{- end }}
{{- end }}

{{/* In the target cluster. examples/target-rbac.yaml has the same for a target that is not this cluster. */}}
{{- define "mcm.rules.target" -}}
{{- $on := .Values.controllers }}
{{- $writes := not .Values.dryRun }}
{{- if has "orphan-vms" $on }}
- {apiGroups: [""], resources: [nodes], verbs: [list]}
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
