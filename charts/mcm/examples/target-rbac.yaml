# For a target that is not the release's own cluster. Apply it there, less the rules of the controllers
# that are off. A dry run needs no patch and no create.
apiVersion: v1
kind: ServiceAccount
metadata: {name: mcm-safety, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: mcm-safety-target}
rules:
  # orphan-vms and vm-locks
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # unmanaged-nodes
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  # node-readiness
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules], verbs: [get, list, watch, patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules/status], verbs: [patch]}
  # l4-health-checks
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # node-readiness and l4-health-checks
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: mcm-safety-target}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mcm-safety-target}
subjects:
  - {kind: ServiceAccount, name: mcm-safety, namespace: kube-system}
