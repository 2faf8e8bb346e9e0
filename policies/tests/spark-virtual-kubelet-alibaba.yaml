apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../spark-virtual-kubelet-alibaba.yaml
cases:
  - name: executors go to Elastic Container Instances
    file: pods/executor.yaml
    expect:
      memory: {executor: 4505Mi}
      warnings: []
      pod:
        metadata:
          labels: {alibabacloud.com/eci: "true"}
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution: null
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  preference:
                    matchExpressions: [{key: type, operator: In, values: [virtual-kubelet]}]
          tolerations: [{key: virtual-kubelet.io/provider, value: alibabacloud}, {key: alibabacloud.com/eci}]

  - name: drivers are sized, and stay on ordinary nodes
    file: pods/driver.yaml
    expect:
      memory: {driver: 4505Mi}
      rules: [size-spark]
      pod:
        spec: {nodeName: null, nodeSelector: null, tolerations: []}
