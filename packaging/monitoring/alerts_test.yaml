# For "promtool test rules". In each test host a has the fault and host b comes close.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="xdplimit",instance="a"}', values: 0x10}
      - {series: 'up{job="xdplimit",instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: XdplimitAgentDown, eval_time: 4m}
      - alertname: XdplimitAgentDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: warning}
            exp_annotations:
              summary: The agent on a does not answer.
              description: The limiter keeps working, but a recreated interface or a reboot will leave the host unfiltered.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_agent_healthy{job="xdplimit",instance="a"}', values: 0x10}
      - {series: 'xdplimit_agent_healthy{job="xdplimit",instance="b"}', values: 1 0 1x8}
    alert_rule_test:
      - {alertname: XdplimitNotFiltering, eval_time: 1m}
      - alertname: XdplimitNotFiltering
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: critical}
            exp_annotations:
              summary: An interface of a is not being filtered.
              description: Run "xdplimit status". Reloading the agent attaches again.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_overload{job="xdplimit",instance="a",per="capacity"}', values: 1x10}
      - {series: 'xdplimit_overload{job="xdplimit",instance="b",per="capacity"}', values: 0 0 0 1 0x6}
    alert_rule_test:
      - {alertname: XdplimitOverload, eval_time: 1m}
      - alertname: XdplimitOverload
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, per: capacity, severity: warning}
            exp_annotations:
              summary: A limit per capacity on a is refusing traffic.
              description: Run "xdplimit top" to see how clients fare.

  # Pulses of two minutes, with three between them.
  - interval: 1m
    input_series:
      - {series: 'xdplimit_overload{job="xdplimit",instance="a",per="capacity"}', values: 0x9 1 1 0 0 0 1 1 0 0 0 1 1 0 0 0}
      - {series: 'xdplimit_overload{job="xdplimit",instance="b",per="capacity"}', values: 0x9 1 0x14}
    alert_rule_test:
      - alertname: XdplimitOverload
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, per: capacity, severity: warning}
            exp_annotations:
              summary: A limit per capacity on a is refusing traffic.
              description: Run "xdplimit top" to see how clients fare.

  # The samples are half a minute off the evaluations, as a real scrape's are, so a range of 1m holds only one.
  - interval: 30s
    input_series:
      - {series: 'xdplimit_packets_total{job="xdplimit",instance="a",verdict="drop"}', values: _ 0 _ 3e5 _ 6e5 _ 9e5 _ 12e5 _ 15e5 _ 18e5 _ 21e5 _ 24e5 _ 27e5 _ 30e5 _ 33e5 _ 36e5 _ 39e5}
      - {series: 'xdplimit_table_full_packets_total{job="xdplimit",instance="a"}', values: _ 0 _ 3e5 _ 6e5 _ 9e5 _ 12e5 _ 15e5 _ 18e5 _ 21e5 _ 24e5 _ 27e5 _ 30e5 _ 33e5 _ 36e5 _ 39e5}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing",alertname=~"XdplimitFlood|XdplimitTableFull"})
        eval_time: 14m
        exp_samples: [{labels: '{}', value: 2}]

  - interval: 1m
    input_series:
      - {series: 'xdplimit_packets_total{job="xdplimit",instance="a",rule="dns",verdict="drop",reason="source"}', values: 0+300000x20}
      - {series: 'xdplimit_packets_total{job="xdplimit",instance="b",rule="dns",verdict="drop",reason="source"}', values: 0+6000x20}
      - {series: 'xdplimit_packets_total{job="xdplimit",instance="b",rule="dns",verdict="pass",reason="source"}', values: 0+300000x20}
    alert_rule_test:
      - {alertname: XdplimitFlood, eval_time: 4m}
      - alertname: XdplimitFlood
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: info}
            exp_annotations:
              summary: a is dropping 5k packets a second.
              description: Run "xdplimit top" to see who sends them.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_newcomers_per_second{job="xdplimit",instance="a"}', values: 50000x10}
      - {series: 'xdplimit_newcomers_per_second{job="xdplimit",instance="b"}', values: 50000x10}
      - {series: 'xdplimit_limit_rate{job="xdplimit",instance="b",per="capacity"}', values: 100000x10}
      - {series: 'xdplimit_capacity_auto{job="xdplimit",instance="a"}', values: 0x10}
      - {series: 'xdplimit_newcomers_per_second{job="xdplimit",instance="c"}', values: 50000x10}
      - {series: 'xdplimit_capacity_auto{job="xdplimit",instance="c"}', values: 1x10}
      - {series: 'xdplimit_newcomers_per_second{job="xdplimit",instance="d"}', values: 50000x10}
      - {series: 'xdplimit_limit_rate{job="xdplimit",instance="d",per="destination"}', values: 1000x10}
    alert_rule_test:
      - {alertname: XdplimitFloodSpreadThin, eval_time: 1m}
      - alertname: XdplimitFloodSpreadThin
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: warning}
            exp_annotations:
              summary: a admits 50k new sources a second.
              description: Limits per source cannot stop forged sources. Run "xdplimit set --capacity auto".

  - interval: 1m
    input_series:
      - {series: 'xdplimit_table_full_packets_total{job="xdplimit",instance="a"}', values: 0+3000x40}
      - {series: 'xdplimit_table_full_packets_total{job="xdplimit",instance="b"}', values: 500x40}
    alert_rule_test:
      - {alertname: XdplimitTableFull, eval_time: 9m}
      - alertname: XdplimitTableFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: warning}
            exp_annotations:
              summary: Sources on a are sharing slots in a full table.
              description: Innocent sources may be limited. Set a capacity, or raise the limit's "sources".

  - interval: 1m
    input_series:
      - {series: 'xdplimit_agent_file_applied{job="xdplimit",instance="a"}', values: 0x5}
      - {series: 'xdplimit_agent_file_applied{job="xdplimit",instance="b"}', values: 1x5}
    alert_rule_test:
      - {alertname: XdplimitFileNotApplied, eval_time: 0m}
      - alertname: XdplimitFileNotApplied
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: warning}
            exp_annotations:
              summary: a could not apply its policy file.
              description: The last good policy is in force. The agent's log says why.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_policy_drifted{job="xdplimit",instance="a"}', values: 1x250}
      - {series: 'xdplimit_policy_drifted{job="xdplimit",instance="b"}', values: 1x100 0x150}
    alert_rule_test:
      - {alertname: XdplimitPolicyDrifted, eval_time: 3h}
      - alertname: XdplimitPolicyDrifted
        eval_time: 245m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: info}
            exp_annotations:
              summary: The policy on a was changed by hand.
              description: A reload or a reboot will discard that change. "xdplimit policy" prints it for saving.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_shed{job="xdplimit",instance="a",priority="low"}', values: 1x70}
      - {series: 'xdplimit_shed{job="xdplimit",instance="b",priority="low"}', values: 1x30 0x40}
    alert_rule_test:
      - {alertname: XdplimitStillShedding, eval_time: 59m}
      - alertname: XdplimitStillShedding
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, priority: low, severity: warning}
            exp_annotations:
              summary: a drops all traffic of low priority.
              description: If the flood is over, run "xdplimit shed off".

  - interval: 1m
    input_series:
      - {series: 'xdplimit_interface_filtered{job="xdplimit",instance="a",interface="eth0",xdp="generic"}', values: 1x20}
      - {series: 'xdplimit_interface_filtered{job="xdplimit",instance="b",interface="eth0",xdp="generic"}', values: 0x20}
    alert_rule_test:
      - {alertname: XdplimitGenericMode, eval_time: 14m}
      - alertname: XdplimitGenericMode
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, interface: eth0, xdp: generic, severity: info}
            exp_annotations:
              summary: eth0 on a is filtered after the driver, which is slower.
              description: Run "xdplimit doctor" to see what native mode needs.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_fleet_last_exchange_age_seconds{job="xdplimit",instance="a"}', values: 10+60x5}
      - {series: 'xdplimit_fleet_last_exchange_age_seconds{job="xdplimit",instance="b"}', values: 0.2x5}
    alert_rule_test:
      - {alertname: XdplimitFleetOutOfTouch, eval_time: 0m}
      - alertname: XdplimitFleetOutOfTouch
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: warning}
            exp_annotations:
              summary: a cannot reach its fleet's Redis.
              description: Fleet limits have fallen back, and the fleet's bans and policy do not arrive.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_fleet_policy_refused{job="xdplimit",instance="a"}', values: 1x5}
      - {series: 'xdplimit_fleet_policy_refused{job="xdplimit",instance="b"}', values: 0x5}
    alert_rule_test:
      - {alertname: XdplimitFleetPolicyRefused, eval_time: 0m}
      - alertname: XdplimitFleetPolicyRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: warning}
            exp_annotations:
              summary: a has refused its fleet's policy.
              description: Run "xdplimit fleet status" to see why.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_list_age_seconds{job="xdplimit",instance="a",list="/drop.txt"}', values: 3600+60x30}
      - {series: 'xdplimit_list_stale{job="xdplimit",instance="a",list="/drop.txt"}', values: 1x30}
      - {series: 'xdplimit_list_age_seconds{job="xdplimit",instance="a",list="/office.txt"}', values: 9999999+60x30}
      - {series: 'xdplimit_list_stale{job="xdplimit",instance="a",list="/office.txt"}', values: 1x5 0x25}
    alert_rule_test:
      - {alertname: XdplimitListStale, eval_time: 10m}
      - alertname: XdplimitListStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, list: /drop.txt, severity: warning}
            exp_annotations:
              summary: a cannot refresh /drop.txt.
              description: Its entries are 1h 20m 0s old. The agent's log says why, and "xdplimit refresh" tries again.

  - interval: 1m
    input_series:
      - {series: 'xdplimit_action_needed{job="xdplimit",instance="a"}', values: 1x10}
      - {series: 'xdplimit_action_needed{job="xdplimit",instance="b"}', values: 0 0 0 1 0x6}
    alert_rule_test:
      - {alertname: XdplimitClientsHurt, eval_time: 1m}
      - alertname: XdplimitClientsHurt
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: xdplimit, instance: a, severity: critical}
            exp_annotations:
              summary: Real clients of a are being refused, or may be.
              description: The first lines of "xdplimit status" say how they fare, and what to do.
