# Prometheus rules. Every coordinator reports the same figures, hence max().
groups:
  - name: partwise
    rules:
      - alert: PartwiseRunStalled
        expr: max(partwise_runs{state="running"}) > 0 and max(changes(partwise_open_run_progress[15m])) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No run has made progress for 15 minutes. `partwise status` says what it waits for.
      - alert: PartwiseRunFailed
        expr: max(partwise_runs{state="failed"}) > 0
        labels: { severity: critical }
        annotations:
          summary: A run has failed. `partwise status` gives the cause; resume or cancel it.
      - alert: PartwiseScheduleMissed
        expr: max(partwise_schedule_overdue_seconds) > 300 or absent(partwise_schedule_overdue_seconds)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A schedule has not fired, or no coordinator can reach the store. See `partwise schedule list`.
