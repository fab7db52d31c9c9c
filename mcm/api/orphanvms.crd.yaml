apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orphanvms.safety.mcm.internal
spec:
  group: safety.mcm.internal
  scope: Namespaced
  names:
    kind: OrphanVM
    plural: orphanvms
    singular: orphanvm
    shortNames: [ovm]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      # No status subresource: a record and the end of its approval are written in one step.
      additionalPrinterColumns:
        - {name: VM, type: string, jsonPath: .spec.providerID}
        - {name: Machine, type: string, jsonPath: .status.machine}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Due, type: string, jsonPath: .status.dueAt}
        - {name: Approved, type: string, jsonPath: .spec.approvedAt}
        - {name: Last-Signed, type: string, jsonPath: '.metadata.annotations.safety\.mcm\.internal/last-signed'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Cluster, type: string, jsonPath: .spec.cluster, priority: 1}
        - {name: Size, type: string, jsonPath: .status.size, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: A cloud VM that no Machine claims, and what became of it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [cluster, provider, providerID, vmID, uid]
              x-kubernetes-validations:
                - rule: >-
                    self.provider == oldSelf.provider && self.vmID == oldSelf.vmID && self.uid == oldSelf.uid
                  message: provider, vmID and uid cannot change, as an approval is for one VM only
              properties:
                cluster:
                  description: A Gardener namespace, or namespace/name of a Cluster API Cluster.
                  type: string
                provider: {type: string}
                providerID: {type: string}
                vmID:
                  description: The driver's one ID for all spellings of the provider ID.
                  type: string
                uid:
                  description: Tells a re-created VM from the earlier one of its name.
                  type: string
                approvedAt:
                  description: >-
                    Set it to the current time to approve the deletion. That lifts the grace period, the
                    breaker, Lookalike, Restarted, and LiveNode once the Node is cordoned. It ends after a day,
                    or when the VM is claimed or kept.
                  type: string
                  format: date-time
                keep:
                  description: Set it to spare the VM for good.
                  type: boolean
                keepUntil:
                  description: Set it to spare the VM until this time.
                  type: string
                  format: date-time
            status:
              type: object
              properties:
                state:
                  description: >-
                    Open: Pending, AwaitingApproval, Held, Quarantined, Deleting, DeleteFailed, Unreachable, Kept.
                    Closed: Deleted, Reclaimed, Gone.
                  type: string
                reason: {type: string}
                message: {type: string}
                machine:
                  description: The Machine that the VM was made for.
                  type: string
                size: {type: string}
                since:
                  description: When the state or the reason last changed.
                  type: string
                  format: date-time
                orphanSince:
                  description: When the grace period began.
                  type: string
                  format: date-time
                dueAt:
                  description: When the grace period or the quarantine ends.
                  type: string
                  format: date-time
                coveredBy:
                  description: Fingerprints of classes that list the VM; they tell Gone from Unreachable.
                  type: array
                  items: {type: string}
                attempts:
                  description: How often its deletion was begun.
                  type: integer
                attemptedAt:
                  description: When its deletion was last begun.
                  type: string
                  format: date-time
                approved:
                  description: Whether that deletion was approved.
                  type: boolean
                unapprovedAt:
                  description: When its deletion was last begun without approval. The breaker counts it for an hour.
                  type: string
                  format: date-time
