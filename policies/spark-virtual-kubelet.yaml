# Spark executors on a virtual-kubelet node. Drivers stay on ordinary nodes.
# Executors go there whenever it can take them, and to other nodes when it cannot, or is not there.
# To send only those that find no room elsewhere, see spark-overflow.yaml.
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

  - name: executors-on-virtual-node
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    placement:
      tiers:
        - name: virtual
          nodeSelector: {type: virtual-kubelet}
          tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
        - name: real
      # To skip the scheduler, replace the tiers with these. Check the name: kubectl get nodes -l type=virtual-kubelet
      # tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
      # nodeName: virtual-kubelet
