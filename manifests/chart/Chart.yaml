apiVersion: v2
name: podshaper
description: An admission webhook that sizes and places JVM pods from one policy file
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.28.0-0" # webhooks' matchConditions
