# A group is included if its name is `process` or an enabled controller's. templates/_names.tpl fills in
# the words in capitals. Each rule aggregates the replicas away, so a change of leader does not reset it.
groups:
  - name: process
    rules:
      - alert: McmNoLeader
        expr: absent(mcm_safety_leader{$RELEASE} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of mcm is at work.
          description: None holds the Lease, or none can be scraped. Check the pods and their logs.
      - alert: McmLeaderStalled
        expr: sum(increase(mcm_safety_leader_stalls_total{$RELEASE}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The leader made no progress, and gave up its Lease.
          description: Every grace period has started again. The log names the loop that stalled.
      - alert: McmControlFrozen
        expr: max(mcm_safety_frozen{$RELEASE, $CLUSTER=""}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: mcm cannot reach the API server that holds the Machines.
          description: It deletes nothing until that answers again.
      - alert: McmTargetFrozen
        expr: >-
          max by ($CLUSTER) (mcm_safety_frozen{$RELEASE, $CLUSTER!=""}) == 1
          unless on () mcm_safety_frozen{$RELEASE, $CLUSTER=""} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: mcm cannot reach the API server that holds a cluster's Nodes.
          description: Nothing of {{ $labels.$CLUSTER }} is deleted until its API server answers again.
      - alert: McmControllerConflict
        expr: max by ($CLUSTER) (mcm_safety_controller_conflict{$RELEASE}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Two controllers select one cluster.
          description: Another controller has {{ $labels.$CLUSTER }}, so this release leaves it alone.
      - alert: McmDiscoveryFailing
        expr: max(mcm_safety_discovery_errors{$RELEASE}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: mcm cannot list its clusters.
          description: New clusters are not looked after. The log names the missing permission or CRD.
      - alert: McmNoClusters
        expr: max(mcm_safety_clusters{$RELEASE}) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: mcm has no cluster to look after.
          description: Check the release's namespace, machineAPI and clusterSelector.

  - name: orphan-vms
    rules:
      - alert: McmBreakerTripped
        expr: max by ($CLUSTER) (mcm_safety_breaker_tripped{$RELEASE}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: So many VMs have no Machine that mcm has stopped deleting.
          description: >-
            Machines of {{ $labels.$CLUSTER }} may have been lost. Find out before you approve anything.
            {{- if not (match "/" $labels.$CLUSTER) }} Gardener's own orphan collector is not restrained by
            this breaker, and can delete those of these VMs that are not locked: stop machine-controller-manager
            if they are wanted.{{ end }}
      - alert: McmVMsUnreachable
        expr: max by ($CLUSTER) (mcm_safety_records{$RELEASE, state="Unreachable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Recorded VMs may still run where mcm can no longer look.
          description: >-
            No class of {{ $labels.$CLUSTER }} covers {{ $value }} of its OrphanVMs any more.
            Delete their VMs yourself, and then the records.
      - alert: McmListingStale
        expr: >-
          time() - max by ($CLUSTER, scope) (mcm_safety_last_good_pass_timestamp_seconds{$RELEASE})
          > $STALE_MINUTES * 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A part of the cloud is not being checked.
          description: >-
            The VMs of {{ $labels.$CLUSTER }} in {{ $labels.scope }} have not been listed and judged lately.
      - alert: McmPassFailing
        expr: >-
          max by ($CLUSTER) (mcm_safety_pass_errors{$RELEASE}) > 0
          unless on ($CLUSTER) mcm_safety_frozen{$RELEASE} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Every pass of the collector has errors.
          description: A class, a listing, a read or a write of {{ $labels.$CLUSTER }} fails. The log names it.
      - alert: McmDeletionBlocked
        expr: >-
          max by ($CLUSTER) (mcm_safety_blocked{$RELEASE}) == 1
          unless on ($CLUSTER) mcm_safety_frozen{$RELEASE} == 1
          unless on ($CLUSTER) mcm_safety_paused{$RELEASE} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Nothing of a cluster may be deleted.
          description: >-
            {{ $labels.$CLUSTER }} cannot be read, has the wrong target kubeconfig, or is paused in Cluster API.
      - alert: McmLongPause
        expr: >-
          time() - max by ($CLUSTER) (mcm_safety_pause_start_timestamp_seconds{$RELEASE} > 0)
          >= $PAUSE_HOURS * 3600
        labels: {severity: warning}
        annotations:
          summary: A cluster has been paused for a long time.
          description: No orphan of {{ $labels.$CLUSTER }} is deleted. mcm status shows who paused it, and why.
      - alert: McmOldSuspect
        expr: >-
          time() - max by ($CLUSTER) (mcm_safety_oldest_suspect_timestamp_seconds{$RELEASE} > 0)
          >= $SUSPECT_HOURS * 3600
          unless on ($CLUSTER) mcm_safety_paused{$RELEASE} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A VM has been unclaimed for a long time, and is neither deleted nor kept.
          description: mcm status shows what the suspects of {{ $labels.$CLUSTER }} wait for.
      - alert: McmVMsUnrecorded
        expr: max by ($CLUSTER) (mcm_safety_unrecorded_vms{$RELEASE}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A cluster has more suspects than mcm can record.
          description: '{{ $labels.$CLUSTER }} has {{ $value }} without an OrphanVM. Only mcm scan shows them.'
      - alert: McmDeletionFailing
        # A pass that falls into another attempt sees the record as Deleting.
        expr: max by ($CLUSTER) (max_over_time(mcm_safety_records{$RELEASE, state="DeleteFailed"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The cloud does not delete an orphan.
          description: Deletions in {{ $labels.$CLUSTER }} keep failing. The OrphanVMs' messages say why.
      - alert: McmVMsHeld
        expr: >-
          max by ($CLUSTER, reason) (mcm_safety_vms{$RELEASE, verdict="hold", reason!="MassDeletion"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: VMs that no Machine claims need a person's decision.
          description: '{{ $labels.$CLUSTER }} has {{ $value }} held as {{ $labels.reason }}.'
      - alert: McmAwaitingApproval
        expr: max by ($CLUSTER) (mcm_safety_records{$RELEASE, state="AwaitingApproval"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Orphans wait for approval.
          description: '{{ $labels.$CLUSTER }} has {{ $value }}. Look at them, then run mcm approve or mcm keep.'
      - alert: McmFalseAlarm
        expr: sum by ($CLUSTER) (increase(mcm_safety_reclaimed_vms_total{$RELEASE}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A suspect turned out to be wanted.
          description: Find out why a VM of {{ $labels.$CLUSTER }} was unclaimed, and for how long.

  - name: vm-locks
    rules:
      - alert: McmTerminatingMachineLocked
        expr: max by ($CLUSTER) (mcm_safety_terminating_machines_locked{$RELEASE}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gardener cannot delete a Machine, because its VM is still locked.
          description: '{{ $labels.$CLUSTER }} has {{ $value }}. Scale-downs and rolling updates wait for them.'
      - alert: McmVMsNotLocked
        expr: max by ($CLUSTER) (mcm_safety_vm_locks{$RELEASE, state="unlocked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: mcm fails to lock VMs.
          description: '{{ $labels.$CLUSTER }} has {{ $value }} that Gardener would delete if their Machines were lost.'
      - alert: McmVMsUnlockable
        expr: max by ($CLUSTER) (mcm_safety_vm_locks{$RELEASE, state="unlockable"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The cloud or the driver has no deletion lock for some VMs.
          description: '{{ $labels.$CLUSTER }} has {{ $value }}, such as Spot instances on AWS.'
      - alert: McmLocksLeftBehind
        expr: sum(increase(mcm_safety_locks_left_behind_total{$RELEASE}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A cluster has gone from this seed, and its VMs are still locked.
          description: Gardener cannot delete them. The log names the cluster, and the command that lifts the locks.
      - alert: McmLockListingFailing
        expr: max by ($CLUSTER) (mcm_safety_lock_listing_errors{$RELEASE}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: mcm cannot list VMs or their locks.
          description: New VMs of {{ $labels.$CLUSTER }} are not locked, and the counts of locks may be wrong.

  - name: overshooting
    rules:
      - alert: McmMachineSetFrozen
        expr: max by ($CLUSTER) (mcm_safety_machine_sets_frozen{$RELEASE}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A MachineSet has far more Machines than it should.
          description: '{{ $labels.$CLUSTER }} has {{ $value }} frozen. A frozen set gets no new Machines.'
      - alert: McmOvershootingFailing
        expr: max by ($CLUSTER) (mcm_safety_guard_problems{$RELEASE, guard="overshooting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The overshooting guard cannot do all its work.
          description: A read, a write or a spec in {{ $labels.$CLUSTER }} is at fault. The log names it.

  - name: unmanaged-nodes
    rules:
      - alert: McmUnmanagedNodesFailing
        expr: >-
          max by ($CLUSTER) (mcm_safety_guard_problems{$RELEASE, guard="unmanaged-nodes"}) > 0
          unless on ($CLUSTER) mcm_safety_frozen{$RELEASE} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The unmanaged-nodes guard cannot do all its work.
          description: A read or a write of {{ $labels.$CLUSTER }} fails, or its target is the wrong cluster.

  - name: node-readiness
    rules:
      - alert: McmReadinessRuleInvalid
        expr: max by ($CLUSTER, rule) (mcm_safety_readiness_rule_invalid{$RELEASE}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A NodeReadinessRule is invalid, and does nothing.
          description: The Events of {{ $labels.rule }} in {{ $labels.$CLUSTER }} name the cause.
      - alert: McmReadinessNodesFailing
        expr: max by ($CLUSTER, rule, reason) (mcm_safety_readiness_failed_nodes{$RELEASE}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A NodeReadinessRule cannot do its work on some Nodes.
          description: '{{ $labels.rule }} in {{ $labels.$CLUSTER }} has {{ $value }} with {{ $labels.reason }}.'

  - name: l4-health-checks
    rules:
      - alert: McmHealthChecksFailing
        expr: max by ($CLUSTER, state) (mcm_safety_l4_services{$RELEASE, state=~"failed|invalid"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Services do not get the health check that they ask for.
          description: '{{ $labels.$CLUSTER }} has {{ $value }} {{ $labels.state }}. Their Events name the cause.'
