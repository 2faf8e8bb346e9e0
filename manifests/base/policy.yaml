# The policy that podshaper uses when it is given none.
# Every JVM gets memory request = limit = heap + overhead, and never less than it would have had.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: size-jvms
    exclude:
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory: {}
