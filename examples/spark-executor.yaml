# The parts of a Spark executor that podshaper reads, with spark.executor.memory=4g.
apiVersion: v1
kind: Pod
metadata:
  name: etl-exec-1
  namespace: spark-jobs
  labels: {spark-role: executor, spark-app-name: etl, spark-app-selector: spark-3f9c, spark-exec-id: "1"}
spec:
  restartPolicy: Never
  containers:
    - name: executor
      image: apache/spark:3.5.1
      args: [executor]
      env: [{name: SPARK_EXECUTOR_MEMORY, value: 4g}]
      resources:
        requests: {cpu: "1", memory: 4505Mi}
        limits: {memory: 4505Mi}
