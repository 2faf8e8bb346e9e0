# Spark executors on spot capacity, and drivers on demand: a job survives losing an executor, not its driver.
# Executors wait while spot has no room. For a fall-back to on demand, see spark-spot-first-karpenter.yaml and its siblings.
#
# The label is Karpenter's. On EKS managed node groups use eks.amazonaws.com/capacityType (SPOT, ON_DEMAND).
# A node that lacks the label may take either role, so pods also run on a cluster that has no such label.
# The toleration is for a taint that you put on spot nodes to keep other pods off them.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: drivers-on-demand
    match:
      selector:
        matchLabels: {spark-role: driver}
    exclude: &opted-out
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory: {}
    placement:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}]

  - name: executors-on-spot
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    memory: {}
    placement:
      tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [on-demand, reserved]}]
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
