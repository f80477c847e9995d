# They expect the jobs plimsoll-controller and plimsoll-agent, which the chart's PodMonitor sets.
groups:
- name: plimsoll
  rules:
  - alert: PlimsollHasNoLeader
    expr: absent(leader_election_master_status{job="plimsoll-controller"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No Plimsoll replica leads, so nothing is placed or scaled.
      description: A replica's /readyz page and its log name what it is waiting for.
  - alert: PlimsollLeaderCannotAct
    expr: max_over_time(plimsoll_leader_blocked[5m]) == 1 or increase(plimsoll_leader_resignations_total[5m]) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: The replica on {{ $labels.instance }} keeps leading without being able to act.
      description: Its /readyz page and its log name what it is waiting for.
  - alert: PlimsollPanics
    # The second half finds a panic that came before the first scrape.
    expr: increase(plimsoll_panics_total[1h]) > 0 or (plimsoll_panics_total > 0 unless plimsoll_panics_total offset 1h)
    labels: {severity: warning}
    annotations:
      summary: Plimsoll on {{ $labels.instance }} has had an internal error, and skipped some of its work.
      description: Its log has the place, after "panicked at". Please report it.
  - alert: PlimsollWritesFail
    expr: |
      sum by (kind) (rate(plimsoll_writes_total{result="failed"}[10m]))
        / sum by (kind) (rate(plimsoll_writes_total[10m])) > 0.5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Most of the scheduler's writes of the kind {{ $labels.kind }} fail.
      description: The leader's log has the API server's reason.
  - alert: PlimsollPodsWait
    expr: max(scheduler_pending_pods{job="plimsoll-controller", queue="unschedulable"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Some pods have fitted nowhere for half an hour.
      description: '`plimsoll explain pod/NAME` gives the cause and the smallest change that would help.'
  - alert: PlimsollLoadIsUnknown
    expr: max by (source) (plimsoll_load_source_up) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.source }} gives no fresh load, so pods are placed by their requests alone.'
  - alert: PlimsollScalersAreStuck
    expr: max by (reason) (plimsoll_hybridscalers{condition="Ready", status="false", reason!="ScaledToZero"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} HybridScalers make no decisions: {{ $labels.reason }}.'
      description: '`kubectl get hybridscalers -A` shows which, and `plimsoll explain hybridscaler/NAME` what to do.'
  - alert: PlimsollScalersAreLimited
    expr: max by (reason) (plimsoll_hybridscalers{condition="Limited", status="true"}) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: '{{ $value }} workloads get less than they need: {{ $labels.reason }}.'
  - alert: PlimsollProviderIsDown
    expr: max(plimsoll_nodes_provider_up) == 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: The node groups cannot be read, so no node is bought.
  - alert: PlimsollIsDownSoNothingBuys
    expr: max by (pool) (last_over_time(plimsoll_node_pool_managed[6h])) == 1 unless on () plimsoll_nodes_provider_up == 1
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: Plimsoll is down, so nothing buys nodes for the NodePool {{ $labels.pool }}, while Karpenter still expires them.
      description: 'To let Karpenter buy again: `plimsoll hand-over {{ $labels.pool }} --undo | sh`.'
  - alert: PlimsollCannotManageNodePool
    expr: min by (pool) (plimsoll_node_pool_managed) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The NodePool {{ $labels.pool }} is annotated for Plimsoll, which neither buys nor removes its nodes.
      description: '`kubectl describe nodepool {{ $labels.pool }}` has an event that names the field.'
  - alert: PlimsollNodesStayOutdated
    expr: min_over_time(plimsoll_nodes_outdated[1d]) > 0 and delta(plimsoll_nodes_outdated[1d]) >= 0
    for: 24h
    labels: {severity: warning}
    annotations:
      summary: Nodes that have drifted or are about to expire are not being replaced.
      description: '`plimsoll explain node/NAME --cloud-provider karpenter` says what keeps one.'
  - alert: PlimsollNodeScalingIsHalted
    expr: max(plimsoll_nodes_halted) == 1
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: A running Cluster Autoscaler, or too many unready nodes, have stopped node scaling.
  - alert: PlimsollNodeGroupFails
    expr: max by (group) (plimsoll_node_group_backed_off) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The node group {{ $labels.group }} keeps failing to deliver nodes.
  - alert: PlimsollDisruptionsArePaused
    expr: max(plimsoll_disruption_paused) == 1
    for: 24h
    labels: {severity: info}
    annotations:
      summary: Disruptions have been paused for a day, so no node is returned.
  - alert: PlimsollAgentCannotConfine
    expr: plimsoll_agent_cgroups_usable == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The agent on {{ $labels.node }} cannot write cgroups, and lends nothing.
  - alert: PlimsollAgentCannotEvict
    expr: plimsoll_agent_killed_borrowers > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The agent on {{ $labels.node }} has killed borrowers that it may not evict.
      description: Look for a PodDisruptionBudget that covers them.
