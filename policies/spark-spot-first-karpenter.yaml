# Spark executors on spot capacity while it has room, and on demand when it has none. Drivers are always on demand.
#
# Karpenter launches spot for these pods while it can, as it honours a preference first. Any node that lacks the label counts as on demand.
# The toleration is for a taint that you may have put on spot nodes to keep other pods off them.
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

  - name: executors-spot-first
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    memory: {}
    placement:
      tiers:
        - name: spot
          nodeSelector: {karpenter.sh/capacity-type: spot}
          tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
        - name: on-demand
