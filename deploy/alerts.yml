# Sample Prometheus alert rules. They expect one job for each cluster, whose name starts with "slotraft",
# and which scrapes the metrics-port of every node.
#
# Every node reports on the whole cluster, so such rules group by job, and fire once.
groups:
  - name: slotraft
    rules:
      - alert: SlotraftSlotsNotServed
        expr: max by (job) (slotraft_cluster_slots{state=~"failed|unassigned"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} slots of {{ $labels.job }} have no working primary"

      - alert: SlotraftCannotFailOver
        expr: max by (job) (slotraft_raft_is_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no Raft leader: bring back a majority of its voters"

      - alert: SlotraftLastResortPromotion
        expr: max by (job) (increase(slotraft_failovers_total{cause="last_resort"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A shard of {{ $labels.job }} restarted from a copy that may lack writes"

      - alert: SlotraftDiskFailed
        expr: slotraft_disk_failed == 1
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, fails or hangs"

      - alert: SlotraftCannotSave
        expr: slotraft_save_failed == 1 or slotraft_aof_rewrite_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write a snapshot: check its disk"

      - alert: SlotraftRefusesWrites
        expr: rate(slotraft_errors_total{code=~"OOM|MISCONF|NOREPLICAS"}[2m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes with {{ $labels.code }}"

      - alert: SlotraftNodeDown
        expr: up{job=~"slotraft.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: SlotraftNodeNotReady
        expr: slotraft_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready: its /readyz says why"

      - alert: SlotraftSingleCopy
        expr: slotraft_shard_in_sync_copies == 1 and slotraft_shard_slots > 0 and slotraft_primary == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no in-sync replica to take over from it"

      - alert: SlotraftReplicaLags
        expr: slotraft_replica_lag_bytes > 8 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} is {{ $value | humanize1024 }}B behind {{ $labels.instance }}"

      - alert: SlotraftFrequentFailovers
        expr: max by (job) (increase(slotraft_failovers_total{cause="failure"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps failing over: check its network and cluster-node-timeout"

      - alert: SlotraftSlowCommits
        expr: histogram_quantile(0.99, rate(slotraft_commit_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes on {{ $labels.instance }} wait {{ $value | humanizeDuration }} for a disk or a replica"

      - alert: SlotraftSlowDisk
        expr: histogram_quantile(0.99, rate(slotraft_fsync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}"

      # A cache that evicts is meant to be full.
      - alert: SlotraftMemoryNearlyFull
        expr: >-
          slotraft_memory_counted_bytes / (slotraft_memory_limit_bytes > 0) > 0.9
          unless increase(slotraft_evicted_keys_total[1h]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory"

      - alert: SlotraftClientsNearlyFull
        expr: slotraft_clients / slotraft_clients_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxclients"

      - alert: SlotraftMoveStuck
        expr: max by (job) (slotraft_moves_oldest_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A slot move in {{ $labels.job }} has been open for {{ $value | humanizeDuration }}"
