apiVersion: v2
name: sandboxd
description: A control plane that runs coding agents in sandboxes and lets them delegate to each other
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
