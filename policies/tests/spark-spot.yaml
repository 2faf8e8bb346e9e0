apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../spark-spot.yaml
cases:
  - name: executors go to spot capacity
    file: pods/executor.yaml
    expect:
      memory: {executor: 4505Mi}
      warnings: []
      pod:
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [on-demand]}]
          tolerations: [{key: spot}]

  - name: drivers stay on demand
    file: pods/driver.yaml
    expect:
      memory: {driver: 4505Mi}
      warnings: []
      pod:
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}]
          tolerations: []
