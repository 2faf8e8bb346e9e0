apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../spark-spot-first-eks.yaml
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
                    matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]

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
                  - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}]
