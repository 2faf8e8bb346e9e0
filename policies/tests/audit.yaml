apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../audit.yaml
cases:
  - name: a service keeps the memory that it came with
    file: pods/service.yaml
    expect:
      warnings: []
      pod:
        spec:
          containers: [{name: app, resources: null}]
