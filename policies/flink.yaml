# Flink, native or under the operator. Its process size already holds every overhead, so sizing only
# closes the gap between request and limit that `memory.limit-factor` opens.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: size-flink
    match: &flink
      selector:
        matchExpressions:
          - {key: type, operator: In, values: [flink-native-kubernetes, flink-standalone-kubernetes]}
    exclude: &opted-out
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory: {}

  - name: tolerate-flink-nodes
    match: *flink
    exclude: *opted-out
    placement:
      tolerations: [{key: dedicated, operator: Equal, value: flink, effect: NoSchedule}]
