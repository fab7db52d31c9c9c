{{- if .Values.admissionPolicy.enabled }}
{{- /* These objects are cluster-scoped, and their names cannot have a colon. */}}
{{- $name := include "mcm.globalName" . | replace ":" "." }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.requests
  labels: {{- include "mcm.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [safety.mcm.internal], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [orphanvms]}
  variables:
    - name: oldSpec
      expression: "oldObject == null ? {} : oldObject.spec"
    - name: oldStatus
      expression: "oldObject == null ? {} : oldObject.?status.orValue({})"
    - name: status
      expression: object.?status.orValue({})
    - name: notes
      expression: object.metadata.?annotations.orValue({})
    - name: oldNotes
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    # Whoever may delete a record could erase its history anyway.
    - name: controller
      expression: authorizer.requestResource.check('delete').allowed()
    # The controller moves the history of an earlier release from its annotation into the spec.
    - name: migrates
      expression: >-
        'safety.mcm.internal/requests' in variables.oldNotes && !('safety.mcm.internal/requests' in variables.notes)
        && variables.controller
    - name: history
      expression: object.spec.?requests.orValue([])
    - name: oldHistory
      expression: variables.oldSpec[?'requests'].orValue([])
    - name: signs
      expression: variables.history != variables.oldHistory && !variables.migrates
    - name: last
      expression: "size(variables.history) == 0 ? {} : variables.history[size(variables.history) - 1]"
    - name: verb
      expression: "variables.signs ? variables.last[?'verb'].orValue('') : ''"
    - name: lastSigned
      expression: variables.status[?'lastSigned'].orValue('')
  validations:
    # A full history of 20 requests loses its first.
    - message: the history of requests can only grow, by one request at a time
      expression: >-
        !variables.signs || variables.history == variables.oldHistory + [variables.last]
        || (size(variables.oldHistory) == 20
        && [variables.oldHistory[0]] + variables.history == variables.oldHistory + [variables.last])
    - messageExpression: "'a request must be signed with your own user name, ' + request.userInfo.username"
      expression: >-
        !variables.signs
        || (variables.last[?'user'].orValue('') == request.userInfo.username && variables.verb.matches('^[-a-z]+$'))
    # The controller removes it when an unsigned request has replaced the one that it describes.
    - message: status.lastSigned must describe the last request
      expression: >-
        variables.migrates || (variables.lastSigned == '' && !variables.signs) || variables.lastSigned == (
        variables.verb != '' ? variables.verb + ' by ' + request.userInfo.username + ' at ' + variables.last.at
        : variables.oldStatus[?'lastSigned'].orValue(''))
    - message: an approval must be signed; use `mcm approve`
      expression: >-
        !has(object.spec.approvedAt) || object.spec.approvedAt == variables.oldSpec[?'approvedAt'].orValue('')
        || (variables.verb == 'approve' && variables.last[?'value'].orValue('') == object.spec.approvedAt)
    # A new keep needs no signature, so that this policy never stands between a person and a VM's rescue.
    - message: a keep can only be ended or changed with a signature; use `mcm keep`
      expression: >-
        variables.verb in ['keep', 'undo-keep', 'restore'] || object.spec.?keep.orValue(false)
        || (!variables.oldSpec[?'keep'].orValue(false)
        && variables.oldSpec[?'keepUntil'].orValue('') in ['', string(object.spec.?keepUntil.orValue(''))])
    - message: only the controller records what it did, and what waits for a person
      expression: >-
        ['actions', 'grounds', 'needsApproval'].all(field, variables.status[?field] == variables.oldStatus[?field])
        || variables.controller
    # The controller would take such an annotation for an earlier release's, and move it into the record.
    - message: >-
        mcm no longer writes annotations on an OrphanVM; update your mcm command.
        To keep the VM now, set spec.keep to true with kubectl
      expression: >-
        [variables.notes, variables.oldNotes].all(notes, notes.all(name,
        !name.startsWith('safety.mcm.internal/') || variables.notes[?name] == variables.oldNotes[?name]))
        || variables.controller
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.pauses
  labels: {{- include "mcm.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [safety.mcm.internal]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [guardedclusters{{ if .Values.allNamespaces }}, orphanpolicies{{ end }}]
  validations:
    # RBAC cannot limit create to the one policy that `mcm pause -A` needs, but it can limit patch.
    - message: an OrphanPolicy can only be created by somebody who may also patch it
      expression: >-
        request.kind.kind != 'OrphanPolicy' || oldObject != null || authorizer.group('safety.mcm.internal')
        .resource('orphanpolicies').name(object.metadata.name).check('patch').allowed()
    - messageExpression: "'spec.pause.by must be absent or your own user name, ' + request.userInfo.username"
      expression: >-
        object.spec.?pause.?by.orValue('') in ['', string(request.userInfo.username)]
        || (oldObject != null && has(oldObject.spec.pause) && oldObject.spec.pause == object.spec.pause)
{{- range list "requests" "pauses" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.{{ . }}
  labels: {{- include "mcm.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}.{{ . }}
  validationActions: [Deny]
  {{- if not $.Values.allNamespaces }}
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
  {{- end }}
{{- end }}
{{- end }}
