apiVersion: v2
name: plimsoll
description: Keeps a Kubernetes cluster as full as is safe
type: application
version: 0.1.0
appVersion: 0.1.0
# Admission policies, and service-account tokens that name their node.
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, autoscaler]
