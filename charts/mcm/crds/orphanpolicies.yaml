apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orphanpolicies.safety.mcm.internal
spec:
  group: safety.mcm.internal
  scope: Cluster
  names:
    kind: OrphanPolicy
    plural: orphanpolicies
    singular: orphanpolicy
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Deletion, type: string, jsonPath: .spec.deletion}
        - {name: Grace, type: string, jsonPath: .spec.gracePeriod}
        - {name: Quarantine, type: string, jsonPath: .spec.quarantine}
        - {name: Pause, type: string, jsonPath: .spec.pause.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Selector, type: string, jsonPath: .spec.clusterSelector, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            How the orphaned VMs of some clusters are deleted. For each field, the strictest value among a
            cluster's policies and its controller's flags wins. The default applies only if none gives one.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: >-
                self.metadata.name != 'mcm-pause'
                || size(dyn(self.spec)) == size([has(self.spec.pause)].filter(given, given))
              message: the policy mcm-pause belongs to `mcm pause -A` and holds only a pause; choose another name
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              # Unknown fields are refused, because a misspelt selector would be dropped and so select all.
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: >-
                    size(dyn(self)) == size([has(self.clusterSelector), has(self.deletion), has(self.gracePeriod),
                    has(self.quarantine), has(self.pause)].filter(given, given))
                  message: >-
                    blank or unknown field; the fields are clusterSelector, deletion, gracePeriod, quarantine and pause
              properties:
                clusterSelector:
                  description: >-
                    Selects Cluster API Clusters by their labels, and Gardener clusters by their Namespace's.
                    If it is {} or absent, it selects all. No part of it may be null.
                  type: object
                  # Only a nullable field's null reaches the rules. Others are dropped, which would select more.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - rule: >-
                        size(dyn(self)) == size([has(self.matchLabels), has(self.matchExpressions)].filter(given, given))
                      message: blank or unknown field; the fields are matchLabels and matchExpressions
                  properties:
                    matchLabels:
                      type: object
                      nullable: true
                      maxProperties: 64
                      x-kubernetes-validations:
                        - rule: self.all(key, type(self[key]) == string)
                          message: a label is blank; give it a value
                        # In a patch, as from `kubectl apply`, a null removes its label.
                        - rule: size(self) > 0 || size(oldSelf) == 0
                          message: the last label is blank or gone; to select all clusters, remove clusterSelector
                      additionalProperties:
                        type: string
                        nullable: true
                        maxLength: 63
                        pattern: &value '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                    matchExpressions:
                      type: array
                      nullable: true
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key:
                            type: string
                            maxLength: 317
                            pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values:
                            type: array
                            items: {type: string, maxLength: 63, pattern: *value}
                deletion:
                  description: Either auto, or approved if only approved VMs are deleted. The default is approved.
                  type: string
                  enum: [auto, approved]
                gracePeriod:
                  description: How long a VM must be an orphan before it is due, such as 1h30m. The default is 10m.
                  type: string
                  minLength: 2
                  maxLength: 19
                  pattern: &duration '^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$'
                quarantine:
                  description: >-
                    How long a due VM stays stopped before its deletion, approved or not; 0s deletes it at once.
                    The default is 24h, but 0s for an approved VM.
                  type: string
                  minLength: 2
                  maxLength: 19
                  pattern: *duration
                pause:
                  description: While it is set, mcm deletes, stops and unlocks no VM of the selected clusters.
                  type: object
                  required: [reason]
                  properties:
                    reason: {type: string, minLength: 1, maxLength: 200}
                    by:
                      description: The user who paused the clusters.
                      type: string
                    at: {type: string, format: date-time}
                    until:
                      description: When the pause ends by itself. Without it, it lasts until it is removed.
                      type: string
                      format: date-time
