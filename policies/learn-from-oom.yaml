# Sizes JVMs, gives a workload more after each OOM kill, and warns of pods that can never fit.
# See docs/guides/oom.md.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: learn-from-oom
    exclude:
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    workload:
      ignore: [dates, ids] # so that tonight's etl-20261226 learns from last night's etl-20261225
    memory:
      max: 32Gi # where learning stops
      oom: {step: 0.2}
    capacity:
      action: warn # before you deny, list the pools that can grow from zero in nodeShapes
