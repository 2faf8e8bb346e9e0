# The default policy in audit mode: it changes no pod, and records on each what it would have done.
# To enforce it, change the mode.
apiVersion: podshaper.io/v1
kind: Policy
mode: audit
rules:
  - name: size-jvms
    exclude:
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory: {}
