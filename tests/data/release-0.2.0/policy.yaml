apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: learn
    memory:
      max: 32Gi
      overhead: {factor: 0.1, min: 384Mi}
      oom: {growHeap: true}
      measure: {apply: both}
    placement:
      nodeSelector: {team: shop}
      tiers:
        - {name: spot, nodeSelector: {pool: spot}}
        - {name: burst, nodeSelector: {pool: burst}, after: 60s, tolerations: [{key: burst, operator: Exists}]}
  - name: trial
    mode: audit
    placement:
      tolerations: [{key: spot, operator: Exists}]
