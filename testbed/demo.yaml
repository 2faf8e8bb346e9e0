# The policy of `make demo`. It names a node, so on a cluster start from one in policies/.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: size-jvms
    memory: {}
  - name: executors-on-a-virtual-node
    match:
      selector:
        matchLabels: {spark-role: executor}
    placement:
      tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
      nodeSelector: {type: virtual-kubelet}
      nodeName: virtual-kubelet
