# Prometheus rules. The coordinators of one deployment all report the same figures, and Prometheus
# gives them one `namespace` and `job`. The chart puts its own release in the place of job!="".
groups:
  - name: partwise
    rules:
      # Five minutes of running without a change, and then ten more.
      - alert: PartwiseRunStalled
        expr: >-
          max by (namespace, job) (partwise_runs{job!="", state="running"}) > 0
          and max by (namespace, job) (changes(partwise_open_run_progress{job!=""}[5m])) == 0
          and max by (namespace, job) (partwise_runs{job!="", state="running"} offset 5m) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No run has made progress for 15 minutes. `partwise status` says what it waits for.
      - alert: PartwiseRunFailed
        expr: max by (namespace, job) (partwise_runs{job!="", state="failed"}) > 0
        labels: { severity: critical }
        annotations:
          summary: A run has failed. `partwise status` gives the cause; resume or cancel it.
      - alert: PartwiseScheduleMissed
        expr: max by (namespace, job) (partwise_schedule_overdue_seconds{job!=""}) > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A schedule has not fired. See `partwise schedule list`.
      # The store's figures are left out while it is silent, so none of the rules above can fire.
      - alert: PartwiseStoreUnseen
        expr: >-
          max by (namespace, job) (partwise_store_up{job!=""}) == 0
          or absent(partwise_schedule_overdue_seconds{job!=""})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No coordinator is up, or none can reach the state store. No run starts, and no failure shows.
