groups:
  - name: cgtrace
    rules:
      # The share of throttled periods counts a 1 ms stall the same as a 90 ms one. This counts the time.
      - alert: CgroupStalledByCpuLimit
        expr: rate(cgtrace_stalled_seconds_total[5m]) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cgroup }} is stalled by its CPU limit {{ $value | humanizePercentage }} of the time"
