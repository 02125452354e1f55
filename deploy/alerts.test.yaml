# promtool test rules deploy/alerts.test.yaml
rule_files: [helm/partwise/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a stall is told after 15 minutes, though another release gets on
    interval: 1m
    input_series:
      - { series: 'partwise_runs{job="one", state="running"}', values: 1x40 }
      - { series: 'partwise_open_run_progress{job="one"}', values: 0+1x10 10x29 }
      - { series: 'partwise_runs{job="two", state="running"}', values: 1x40 }
      - { series: 'partwise_open_run_progress{job="two"}', values: 0+1x40 }
    alert_rule_test:
      - { eval_time: 23m, alertname: PartwiseRunStalled }
      - eval_time: 25m
        alertname: PartwiseRunStalled
        exp_alerts: &stalled
          - exp_labels: { job: one, severity: warning }
            exp_annotations:
              summary: No run has made progress for 15 minutes. `partwise status` says what it waits for.

  - name: a run that never gets on has its 15 minutes too, through a restart
    interval: 1m
    input_series:
      - { series: 'partwise_runs{job="one", pod="a", state="running"}', values: 0x19 1x8 stale }
      - { series: 'partwise_open_run_progress{job="one", pod="a"}', values: 0x28 stale }
      - { series: 'partwise_runs{job="one", pod="b", state="running"}', values: _x28 1x20 }
      - { series: 'partwise_open_run_progress{job="one", pod="b"}', values: _x28 0x20 }
    alert_rule_test:
      - { eval_time: 34m, alertname: PartwiseRunStalled }
      - { eval_time: 35m, alertname: PartwiseRunStalled, exp_alerts: *stalled }

  - name: a failure and a missed schedule name their release
    interval: 1m
    input_series:
      - { series: 'partwise_runs{job="one", pod="a", state="failed"}', values: 0 1x20 }
      - { series: 'partwise_runs{job="one", pod="b", state="failed"}', values: 0 1x20 }
      - { series: 'partwise_runs{job="two", state="failed"}', values: 0x20 }
      - { series: 'partwise_schedule_overdue_seconds{job="two"}', values: 0+60x20 }
    alert_rule_test:
      - eval_time: 1m
        alertname: PartwiseRunFailed
        exp_alerts:
          - exp_labels: { job: one, severity: critical }
            exp_annotations:
              summary: A run has failed. `partwise status` gives the cause; resume or cancel it.
      - { eval_time: 10m, alertname: PartwiseScheduleMissed }
      - eval_time: 11m
        alertname: PartwiseScheduleMissed
        exp_alerts:
          - exp_labels: { job: two, severity: critical }
            exp_annotations:
              summary: A schedule has not fired. See `partwise schedule list`.

  - name: a silent store is told of, and so is the lack of any coordinator
    interval: 1m
    input_series:
      - { series: 'partwise_store_up{job="one"}', values: 1 0x9 stale }
      - { series: 'partwise_store_up{job="two"}', values: 1x10 stale }
      - { series: 'partwise_schedule_overdue_seconds{job="two"}', values: 0x10 stale }
    alert_rule_test:
      - { eval_time: 5m, alertname: PartwiseStoreUnseen }
      - eval_time: 6m
        alertname: PartwiseStoreUnseen
        exp_alerts:
          - exp_labels: { job: one, severity: critical }
            exp_annotations: &unseen
              summary: No coordinator is up, or none can reach the state store. No run starts, and no failure shows.
      - eval_time: 16m
        alertname: PartwiseStoreUnseen
        exp_alerts:
          - { exp_labels: { severity: critical }, exp_annotations: *unseen }
