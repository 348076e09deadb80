rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cgtrace_stalled_seconds_total{cgroup="/hurt"}', values: 0+12x20}
      - {series: 'cgtrace_stalled_seconds_total{cgroup="/grazed"}', values: 0+0.6x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: CgroupStalledByCpuLimit
        exp_alerts:
          - exp_labels: {severity: warning, cgroup: /hurt}
            exp_annotations: {summary: /hurt is stalled by its CPU limit 20% of the time}
