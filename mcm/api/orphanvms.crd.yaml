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
        - {name: Last-Signed, type: string, jsonPath: .status.lastSigned}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Cluster, type: string, jsonPath: .spec.cluster, priority: 1}
        - {name: Size, type: string, jsonPath: .status.size, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: A cloud VM that no Machine claims, and what became of it.
          type: object
          required: [spec]
          # Every release writes `Deleting` before it deletes, so these also bind one that knows no such waits.
          x-kubernetes-validations:
            - rule: >-
                !has(self.status) || !has(self.status.needsApproval) || has(self.spec.approvedAt)
                || !has(self.status.state) || self.status.state != 'Deleting'
                || (has(oldSelf.status) && has(oldSelf.status.state) && oldSelf.status.state == 'Deleting')
              message: the VM needs an approval, so it must not be deleted; use the current release of mcm
            - rule: >-
                !has(self.status) || !has(self.status.quarantinedUntil) || has(self.spec.approvedAt)
                || !has(self.status.state) || self.status.state != 'Deleting'
                || !has(self.status.stop) || self.status.stop in ['requested', 'undone']
                || !has(self.status.attemptedAt) || self.status.attemptedAt >= self.status.quarantinedUntil
                || (has(oldSelf.status) && has(oldSelf.status.state) && oldSelf.status.state == 'Deleting')
              message: the VM is in quarantine, so it must not be deleted; use the current release of mcm
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The VM, and what people want done with it.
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
                provider:
                  description: The provider of the class that lists the VM.
                  type: string
                providerID:
                  description: The VM, as a Machine would refer to it.
                  type: string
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
                endedApproval:
                  description: >-
                    The last approvedAt that was withdrawn or has ended. That one and earlier ones are void, should
                    a backup bring them back.
                  type: string
                keep:
                  description: Set it to spare the VM for good.
                  type: boolean
                keepUntil:
                  description: Set it to spare the VM until this time.
                  type: string
                  format: date-time
                restoreAt:
                  description: >-
                    Set it to the current time, with a keep, to have a VM that mcm stopped started again. The
                    controller removes it once the VM runs.
                  type: string
                  format: date-time
                requests:
                  description: The last 20 requests that people made with the mcm command, oldest first.
                  type: array
                  maxItems: 20
                  items:
                    type: object
                    required: [at, verb]
                    properties:
                      at: {description: When it was made., type: string, format: date-time}
                      verb:
                        description: One of approve, undo-approve, keep, undo-keep, restore and start.
                        type: string
                      value:
                        description: What it wrote into approvedAt or keepUntil, or "forever" for a keep for good.
                        type: string
                      user: {description: Who made it; empty if the API server did not say., type: string}
                      reason: {description: Why they made it., type: string}
            status:
              description: What the controller has seen and done. Without it, the VM needs a new approval.
              type: object
              properties:
                state:
                  description: >-
                    Open: Pending, AwaitingApproval, Held, Quarantined, StopFailed, Deleting, DeleteFailed,
                    Unreachable, Kept. Closed: Deleted, Reclaimed, Gone.
                  type: string
                reason:
                  description: The verdict, such as NoMachine.
                  type: string
                message:
                  description: The verdict and the state, in a sentence.
                  type: string
                machine:
                  description: The Machine that the VM was made for.
                  type: string
                size:
                  description: The VM's instance type.
                  type: string
                partsOnly:
                  description: Only a NIC or disks are left, and no VM.
                  type: boolean
                since:
                  description: When the state or the reason last changed.
                  type: string
                  format: date-time
                suspectSince:
                  description: When the VM was first suspected. Unlike the grace period, it does not restart.
                  type: string
                  format: date-time
                missingSince:
                  description: When a complete listing first lacked the VM.
                  type: string
                  format: date-time
                orphanSince:
                  description: When the grace period began.
                  type: string
                  format: date-time
                graceSeconds:
                  description: The longest grace period that it has been under. A looser policy or flag does not shorten it.
                  type: number
                dueAt:
                  description: When the grace period or the quarantine ends.
                  type: string
                  format: date-time
                needsApproval:
                  description: >-
                    Why the VM needs a person: ApprovalRequired, MassDeletion, Lookalike, Restarted, OtherCluster,
                    WrongTarget or RecordLost. While it is set, only an approval or a claim releases the VM.
                  type: string
                quarantinedAt:
                  description: When the quarantine began.
                  type: string
                  format: date-time
                quarantinedUntil:
                  description: When the quarantine ends.
                  type: string
                  format: date-time
                defaultQuarantine:
                  description: Nobody asked for this quarantine, so an approval ends it.
                  type: boolean
                stop:
                  description: >-
                    If mcm stopped the VM, one of requested, accepted, confirmed and starting. Otherwise not-
                    needed, impossible, or undone if somebody has started it.
                  type: string
                startAcceptedAt:
                  description: When the cloud last accepted mcm's start of the VM.
                  type: string
                  format: date-time
                powerFailure:
                  description: Why the VM was not stopped, or not started again.
                  type: string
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
                lastApproval:
                  description: The last approvedAt that mcm has seen, so that it notices a withdrawal.
                  type: string
                actions:
                  description: The last 10 things that mcm did to the VM, oldest first.
                  type: array
                  items:
                    type: object
                    required: [at, action]
                    properties:
                      at: {description: When it did so., type: string, format: date-time}
                      action: {description: "Quarantined, Started or Deleted.", type: string}
                      approvedAt: {description: The approval that it acted on., type: string}
                      grounds:
                        description: On what it stopped or deleted the VM.
                        type: object
                        properties:
                          reason: {description: The verdict., type: string}
                          policy: {description: "The values in force, and where each came from.", type: string}
                          controller: {description: The process and its Lease., type: string}
                grounds:
                  description: Those of the last attempt to stop or delete the VM. They join its action if it succeeds.
                  type: object
                  properties:
                    reason: {description: The verdict., type: string}
                    policy: {description: "The values in force, and where each came from.", type: string}
                    controller: {description: The process and its Lease., type: string}
                lastSigned:
                  description: >-
                    The last of spec.requests, for kubectl's table. The controller removes it when an unsigned
                    request has replaced that one.
                  type: string
                recordUID:
                  description: The object that this status was written on. In any other, the VM needs a new approval.
                  type: string
