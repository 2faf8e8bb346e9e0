# A team's own rules, which follow the central ones.
apiVersion: v1
kind: ConfigMap
metadata: {name: podshaper-policy, namespace: team-a}
data:
  policy.yaml: |
    apiVersion: podshaper.io/v1
    kind: Policy
    rules:
      - name: pyspark
        match:
          selector:
            matchLabels: {language: python}
        memory: {overhead: {factor: 0.5}}
