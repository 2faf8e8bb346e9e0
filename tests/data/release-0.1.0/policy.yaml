apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: learn
    memory:
      max: 32Gi
      overhead: {factor: 0.1, min: 384Mi}
      oom: {growHeap: true}
  - name: trial
    mode: audit
    placement:
      tolerations: [{key: spot, operator: Exists}]
