# Long-running JVM services. A pod opts out with the label podshaper.io/skip: "true".
apiVersion: podshaper.io/v1
kind: Policy
rules:
  # Kafka and Elasticsearch need page cache, which counts against the limit. Their pods' other JVMs do not.
  - name: page-cache-users
    match:
      images: ["*kafka:*", "*kafka@*", "*kafka", "*elasticsearch:*", "*elasticsearch@*", "*elasticsearch"]
    exclude: &opted-out
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory:
      offHeapOverhead: {factor: 1, min: 1Gi}

  # 640Mi also suits Paketo (Spring Boot) images, which refuse to start with less than about 570Mi.
  - name: jvm-services
    exclude: *opted-out
    memory:
      overhead: {factor: 0.25, min: 640Mi}
      max: 64Gi
