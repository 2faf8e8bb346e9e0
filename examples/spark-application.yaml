# A job for Kubeflow's Spark operator.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: etl, namespace: spark-jobs}
spec:
  type: Scala
  mode: cluster
  sparkVersion: 3.5.1
  image: apache/spark:3.5.1
  mainClass: com.example.Etl
  mainApplicationFile: local:///app/etl.jar
  driver: {cores: 1, memory: 2g}
  executor: {cores: 1, memory: 4g, instances: 30}
