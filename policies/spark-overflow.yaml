# Spark executors on real nodes, and on a virtual node only once they have found no room for two minutes.
# The wait gives an autoscaler its chance. It needs a controller that may patch pods: without one, executors may go there at once.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: size-spark
    match:
      selector:
        matchExpressions: [{key: spark-role, operator: In, values: [driver, executor]}]
    exclude: &opted-out
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory: {}

  - name: executors-overflow
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    placement:
      tiers:
        - name: real
        - name: virtual
          after: 2m
          nodeSelector: {type: virtual-kubelet}
          # On AKS, also tolerate azure.com/aci.
          tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
