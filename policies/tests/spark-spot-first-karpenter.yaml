apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../spark-spot-first-karpenter.yaml
cases:
  - name: executors prefer spot capacity, and are not tied to it
    file: pods/executor.yaml
    expect:
      memory: {executor: 4505Mi}
      warnings: []
      pod:
        spec:
          nodeSelector: null
          tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
          affinity:
            nodeAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  preference:
                    matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]

  - name: drivers stay on demand
    file: pods/driver.yaml
    expect:
      warnings: []
      pod:
        spec:
          tolerations: []
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}]
