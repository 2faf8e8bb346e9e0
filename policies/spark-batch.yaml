# Spark jobs that do not flood a small cluster with executors, and whose usage is counted by namespace.
#
# maxExecutors needs a controller that may patch pods. To hand the jobs to a batch scheduler that you
# run, add `scheduler: volcano`, `yunikorn` or `kueue`, and name one of its queues. See docs/guides/batch.md.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: spark-jobs
    match:
      selector:
        matchExpressions: [{key: spark-role, operator: In, values: [driver, executor]}]
    exclude:
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    workload:
      ignore: [dates, ids] # if you add memory.oom, each run then learns from the earlier ones
    memory: {}
    batch:
      maxPendingExecutors: 5
      maxExecutors: 20
      queue: root.spark.{namespace}
