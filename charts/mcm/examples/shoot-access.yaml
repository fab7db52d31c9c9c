# Apply it to each shoot's control-plane namespace on the seed. Gardener then keeps a token in the first
# Secret, and the rights of orphan-vms and vm-locks in the shoot. target-rbac.yaml has the other controllers'.
apiVersion: v1
kind: Secret
metadata:
  name: shoot-access-mcm-safety
  labels:
    resources.gardener.cloud/purpose: token-requestor
    resources.gardener.cloud/class: shoot
  annotations:
    serviceaccount.resources.gardener.cloud/name: mcm-safety
    serviceaccount.resources.gardener.cloud/namespace: kube-system
---
apiVersion: v1
kind: Secret
metadata: {name: managedresource-mcm-safety}
stringData:
  rbac.yaml: |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: mcm-safety-nodes}
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: mcm-safety-nodes}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mcm-safety-nodes}
    subjects:
      - {kind: ServiceAccount, name: mcm-safety, namespace: kube-system}
---
apiVersion: resources.gardener.cloud/v1alpha1
kind: ManagedResource
metadata:
  name: mcm-safety
  # With this label, Gardener removes it in time when the shoot is deleted or migrates.
  labels: {origin: gardener}
spec:
  secretRefs: [{name: managedresource-mcm-safety}]
