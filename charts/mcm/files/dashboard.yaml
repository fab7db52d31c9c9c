# templates/dashboard.yaml lays the panels out in this order, and templates/_names.tpl fills in the words
# in capitals. A panel is included if it is `of` the process or of an enabled controller. One without a
# legend shows a single number, which is red from 1 on if it is an alarm.
dashboard:
  schemaVersion: 39
  tags: [mcm-safety]
  refresh: 1m
  time: {from: now-24h, to: now}
  templating:
    list:
      - {name: datasource, type: datasource, query: prometheus}
      - name: cluster
        type: query
        datasource: {type: prometheus, uid: "${datasource}"}
        query: label_values(mcm_safety_frozen{$RELEASE}, $CLUSTER)
        refresh: 2
        sort: 1
        multi: true
        includeAll: true
        allValue: .+
        current: {text: All, value: $__all}

panels:
  - of: process
    title: Clusters
    query: max(mcm_safety_clusters{$RELEASE})
  - of: process
    title: No leader
    alarm: true
    query: 1 - (max(mcm_safety_leader{$RELEASE}) or vector(0))
  - of: process
    title: Frozen clusters
    alarm: true
    query: sum(mcm_safety_frozen{$RELEASE, $CLUSTER=~"$cluster"})
  - of: orphan-vms
    title: Tripped breakers
    alarm: true
    query: sum(mcm_safety_breaker_tripped{$RELEASE, $CLUSTER=~"$cluster"})
  - of: orphan-vms
    title: Awaiting approval
    query: sum(mcm_safety_records{$RELEASE, $CLUSTER=~"$cluster", state="AwaitingApproval"})
  - of: orphan-vms
    title: Unreachable records
    alarm: true
    query: sum(mcm_safety_records{$RELEASE, $CLUSTER=~"$cluster", state="Unreachable"})
  - of: orphan-vms
    title: Paused clusters
    alarm: true
    query: sum(mcm_safety_paused{$RELEASE, $CLUSTER=~"$cluster"})
  - of: orphan-vms
    title: Blocked clusters
    alarm: true
    query: sum(mcm_safety_blocked{$RELEASE, $CLUSTER=~"$cluster"} > bool mcm_safety_paused{$RELEASE, $CLUSTER=~"$cluster"})
  - of: orphan-vms
    title: Quarantined VMs
    query: sum(mcm_safety_records{$RELEASE, $CLUSTER=~"$cluster", state="Quarantined"})
  - of: orphan-vms
    title: Unrecorded suspects
    alarm: true
    query: sum(mcm_safety_unrecorded_vms{$RELEASE, $CLUSTER=~"$cluster"})
  - of: process
    title: Leader stalls in a day
    alarm: true
    query: round(sum(increase(mcm_safety_leader_stalls_total{$RELEASE}[1d])))

  - of: orphan-vms
    title: Orphans and holds
    legend: "{{verdict}}: {{reason}}"
    query: sum by (verdict, reason) (mcm_safety_vms{$RELEASE, $CLUSTER=~"$cluster", verdict!="keep"})
  - of: orphan-vms
    title: Kept VMs
    legend: "{{reason}}"
    query: sum by (reason) (mcm_safety_vms{$RELEASE, $CLUSTER=~"$cluster", verdict="keep"})
  - of: orphan-vms
    title: Suspects, as the breaker counts them
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (mcm_safety_breaker_suspects{$RELEASE, $CLUSTER=~"$cluster"})
  - of: orphan-vms
    title: Age of the oldest suspect
    legend: "{{$CLUSTER}}"
    unit: s
    query: >-
      time() - max by ($CLUSTER) (mcm_safety_oldest_suspect_timestamp_seconds{$RELEASE, $CLUSTER=~"$cluster"} > 0)
  - of: orphan-vms
    title: Deletions in the last hour
    legend: "approved: {{approved}}"
    query: sum by (approved) (increase(mcm_safety_deletions_total{$RELEASE, $CLUSTER=~"$cluster"}[1h]))
  - of: orphan-vms
    title: Failed deletions in the last hour
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (increase(mcm_safety_deletion_failures_total{$RELEASE, $CLUSTER=~"$cluster"}[1h]))
  - of: orphan-vms
    title: False alarms in the last hour
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (increase(mcm_safety_reclaimed_vms_total{$RELEASE, $CLUSTER=~"$cluster"}[1h]))
  - of: orphan-vms
    title: Age of the oldest listing
    legend: "{{$CLUSTER}}"
    unit: s
    query: >-
      time() - min by ($CLUSTER) (mcm_safety_last_good_pass_timestamp_seconds{$RELEASE, $CLUSTER=~"$cluster"} > 0)
  - of: orphan-vms
    title: Errors in the last pass
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (mcm_safety_pass_errors{$RELEASE, $CLUSTER=~"$cluster"})
  - of: orphan-vms
    title: Time of a pass, 95th percentile
    legend: "{{$CLUSTER}}"
    unit: s
    query: >-
      histogram_quantile(0.95, sum by ($CLUSTER, le)
      (rate(mcm_safety_pass_duration_seconds_bucket{$RELEASE, $CLUSTER=~"$cluster"}[1h])))
  - of: orphan-vms
    title: Driver calls in the last hour
    legend: "{{call}}: {{result}}"
    query: sum by (call, result) (increase(mcm_safety_driver_calls_total{$RELEASE, $CLUSTER=~"$cluster"}[1h]))
  - of: vm-locks
    title: VM locks
    legend: "{{state}}"
    query: sum by (state) (mcm_safety_vm_locks{$RELEASE, $CLUSTER=~"$cluster"})
  - of: vm-locks
    title: Terminating Machines whose VM is locked
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (mcm_safety_terminating_machines_locked{$RELEASE, $CLUSTER=~"$cluster"})
  - of: overshooting
    title: Frozen MachineSets
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (mcm_safety_machine_sets_frozen{$RELEASE, $CLUSTER=~"$cluster"})
  - of: unmanaged-nodes
    title: Unmanaged Nodes
    legend: "{{$CLUSTER}}"
    query: sum by ($CLUSTER) (mcm_safety_unmanaged_nodes{$RELEASE, $CLUSTER=~"$cluster"})
  - of: node-readiness
    title: Nodes that a rule holds back
    legend: "{{rule}}"
    query: sum by (rule) (mcm_safety_readiness_nodes{$RELEASE, $CLUSTER=~"$cluster", state="tainted"})
  - of: l4-health-checks
    title: Services with health checks
    legend: "{{state}}"
    query: sum by (state) (mcm_safety_l4_services{$RELEASE, $CLUSTER=~"$cluster"})
  - of: process
    title: Memory
    legend: "{{pod}}"
    unit: bytes
    query: mcm_safety_process_resident_memory_bytes{$RELEASE}
  - of: process
    title: CPU cores
    legend: "{{pod}}"
    query: rate(mcm_safety_process_cpu_seconds_total{$RELEASE}[5m])
