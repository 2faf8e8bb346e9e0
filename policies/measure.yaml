# Sizes JVMs from what they were seen to use, and still learns from OOM kills.
# This needs the controller with its switch `measure` and, for all but Spark's executors, Prometheus: see docs/guides/measuring.md.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: measure
    exclude:
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    workload:
      ignore: [dates, ids]
    memory:
      max: 32Gi
      oom: {}
      measure: {apply: up} # with `both`, it also lowers what owners have asked for
