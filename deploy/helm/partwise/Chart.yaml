apiVersion: v2
name: partwise
description: Coordinators and workers of Partwise, a partitioned batch engine
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
