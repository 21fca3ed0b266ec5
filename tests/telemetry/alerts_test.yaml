# For `promtool test rules`; test_alerts.py runs it.
rule_files: [../../docs/alerts.yaml]
tests:
  - name: a healthy installation, whose only failures are the agents' own, is quiet
    interval: 1m
    input_series:
      - {series: sandboxd_queue_depth, values: 2x40}
      - {series: sandboxd_queue_oldest_seconds, values: 20x40}
      - {series: sandboxd_unsent_spans, values: 3x40}
      - {series: sandboxd_cost_usd_total, values: 0+1x40}
      - {series: 'sandboxd_model_calls_total{upstream="anthropic",outcome="ok"}', values: 0+10x40}
      - {series: 'sandboxd_model_calls_total{upstream="anthropic",outcome="context"}', values: 0+10x40}
      - {series: 'sandboxd_turns_total{reason="exit"}', values: 0+5x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}
  - name: each alert fires
    interval: 1m
    input_series:
      - {series: sandboxd_queue_oldest_seconds, values: 0+60x40}
      - {series: sandboxd_unsent_spans, values: 0+50x40}
      - {series: sandboxd_cost_usd_total, values: 0+2x40}
      - {series: 'sandboxd_model_calls_total{upstream="anthropic",outcome="ok"}', values: 0+10x40}
      - {series: 'sandboxd_model_calls_total{upstream="anthropic",outcome="auth"}', values: 0+10x40}
      - {series: 'sandboxd_turns_total{reason="oom"}', values: 0+1x40}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 6}]
