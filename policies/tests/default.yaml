apiVersion: podshaper.io/v1
kind: PolicyTest
policy: ../default.yaml
cases:
  - name: an executor's request is raised to heap plus a tenth
    file: pods/executor.yaml
    expect:
      memory: {executor: 4505Mi}
      warnings: []

  - name: a first limit has the least overhead, and room for direct memory
    file: pods/service.yaml
    expect:
      memory: {app: 2432Mi}

  - name: a pod with no JVM is left alone
    pod:
      spec:
        containers: [{name: web, image: nginx}]
    expect: {unchanged: true}

  - name: a pod can opt out
    pod:
      metadata:
        labels: {podshaper.io/skip: "true"}
      spec:
        containers: [{name: app, image: app, command: [java, -Xmx1g, -jar, app.jar]}]
    expect: {unchanged: true}
