"""The labels that Flink and its operator put on a pod."""

TYPE = "type"
CLUSTER = "app"
COMPONENT = "component"
JOBMANAGER, TASKMANAGER = "jobmanager", "taskmanager"
