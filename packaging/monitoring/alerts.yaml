# Prometheus alert rules for xdplimit. They expect the scrape job to be named "xdplimit",
# and a scrape at least every minute.
groups:
  - name: xdplimit
    rules:
      - alert: XdplimitAgentDown
        expr: up{job="xdplimit"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer.
          description: The limiter keeps working, but a recreated interface or a reboot will leave the host unfiltered.

      - alert: XdplimitNotFiltering
        expr: xdplimit_agent_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An interface of {{ $labels.instance }} is not being filtered.
          description: Run "xdplimit status". Reloading the agent attaches again.

      # About two minutes of the last ten, so that a flood in pulses fires it too.
      - alert: XdplimitOverload
        expr: sum_over_time(xdplimit_overload[10m]) > 1 and avg_over_time(xdplimit_overload[10m]) > 0.15
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A limit per {{ $labels.per }} on {{ $labels.instance }} is refusing traffic.
          description: Run "xdplimit top" to see how clients fare.

      # Like the last, it fires for a flood in pulses too.
      - alert: XdplimitClientsHurt
        expr: sum_over_time(xdplimit_action_needed[10m]) > 1 and avg_over_time(xdplimit_action_needed[10m]) > 0.15
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Real clients of {{ $labels.instance }} are being refused, or may be.
          description: The first lines of "xdplimit status" say how they fare, and what to do.

      - alert: XdplimitFlood
        expr: sum without (rule, verdict, reason) (rate(xdplimit_packets_total{verdict="drop"}[4m])) > 1000
        for: 5m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.instance }} is dropping {{ $value | humanize }} packets a second.'
          description: Run "xdplimit top" to see who sends them.

      - alert: XdplimitFloodSpreadThin
        expr: >-
          xdplimit_newcomers_per_second > 2000 unless on (job, instance)
          (xdplimit_limit_rate{per=~"rule|capacity|destination"} or xdplimit_capacity_auto == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} admits {{ $value | humanize }} new sources a second.'
          description: Limits per source cannot stop forged sources. Run "xdplimit set --capacity auto".

      - alert: XdplimitTableFull
        expr: rate(xdplimit_table_full_packets_total[4m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sources on {{ $labels.instance }} are sharing slots in a full table.
          description: Innocent sources may be limited. Set a capacity, or raise the limit's "sources".

      - alert: XdplimitFileNotApplied
        expr: xdplimit_agent_file_applied == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} could not apply its policy file.'
          description: The last good policy is in force. The agent's log says why.

      - alert: XdplimitListStale
        expr: xdplimit_list_age_seconds and xdplimit_list_stale == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot refresh {{ $labels.list }}.'
          description: Its entries are {{ $value | humanizeDuration }} old. The agent's log says why, and "xdplimit refresh" tries again.

      - alert: XdplimitPolicyDrifted
        expr: xdplimit_policy_drifted == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: The policy on {{ $labels.instance }} was changed by hand.
          description: A reload or a reboot will discard that change. "xdplimit policy" prints it for saving.

      - alert: XdplimitStillShedding
        expr: xdplimit_shed == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} drops all traffic of {{ $labels.priority }} priority.'
          description: If the flood is over, run "xdplimit shed off".

      - alert: XdplimitGenericMode
        expr: xdplimit_interface_filtered{xdp="generic"} == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.interface }} on {{ $labels.instance }} is filtered after the driver, which is slower.'
          description: Run "xdplimit doctor" to see what native mode needs.

      - alert: XdplimitFleetOutOfTouch
        expr: xdplimit_fleet_last_exchange_age_seconds > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot reach its fleet''s Redis.'
          description: Fleet limits have fallen back, and the fleet's bans and policy do not arrive.

      - alert: XdplimitFleetPolicyRefused
        expr: xdplimit_fleet_policy_refused == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has refused its fleet''s policy.'
          description: Run "xdplimit fleet status" to see why.
