# Spark executors on Alibaba Cloud's Elastic Container Instances. Drivers stay on ordinary nodes.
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

  - name: executors-on-eci
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    metadata:
      # Alibaba's preferred switch. It overrides selectors, and rules out WaitForFirstConsumer disks.
      labels: {alibabacloud.com/eci: "true"}
    placement:
      tiers:
        - name: virtual
          nodeSelector: {type: virtual-kubelet}
          tolerations:
            - {key: virtual-kubelet.io/provider, operator: Equal, value: alibabacloud, effect: NoSchedule}
            - {key: alibabacloud.com/eci, operator: Exists}  # the older provider's taint
        - name: real
