# Prometheus alert rules for sandboxd. runbook.md has a section for each alert.
# Gauges describe the whole installation and are the same on every replica, hence `max`; counters are summed.
groups:
  - name: sandboxd
    rules:
      - alert: SandboxdDown
        expr: absent(sandboxd_queue_depth)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No sandboxd replica answers at /metrics.
      - alert: SandboxdQueueStuck
        expr: max(sandboxd_queue_oldest_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A turn has waited {{ $value | humanizeDuration }} to start.
      - alert: SandboxdSpendHigh
        expr: sum(rate(sandboxd_cost_usd_total[10m])) * 3600 > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Model calls cost ${{ $value | printf "%.0f" }} an hour.
      - alert: SandboxdUpstreamFailing
        expr: |
          sum by (upstream) (rate(sandboxd_model_calls_total{outcome=~"auth|rate_limit|overloaded|outage"}[10m]))
            / sum by (upstream) (rate(sandboxd_model_calls_total[10m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the calls to {{ $labels.upstream }} fail.'
      - alert: SandboxdSandboxesFailing
        expr: |
          sum by (reason) (increase(sandboxd_turns_total{reason=~"sandbox_lost|oom|disk|setup|checkout"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Turns keep failing with {{ $labels.reason }}.
      - alert: SandboxdSpansNotExported
        expr: max(min_over_time(sandboxd_unsent_spans[15m])) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The collector is not taking spans.
