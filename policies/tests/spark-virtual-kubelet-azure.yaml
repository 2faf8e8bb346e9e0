apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../spark-virtual-kubelet-azure.yaml
cases:
  - name: executors prefer the virtual node, and are not tied to it
    file: pods/executor.yaml
    expect:
      memory: {executor: 4505Mi}
      warnings: []
      pod:
        spec:
          nodeName: null
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution: null
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  preference:
                    matchExpressions: [{key: type, operator: In, values: [virtual-kubelet]}]
          tolerations: [{key: virtual-kubelet.io/provider, value: azure}, {key: azure.com/aci}]

  - name: drivers are sized, and stay on ordinary nodes
    file: pods/driver.yaml
    expect:
      memory: {driver: 4505Mi}
      rules: [size-spark]
      pod:
        spec: {nodeName: null, nodeSelector: null, tolerations: []}
