"""`trainlane import`: from a Kubernetes job manifest to a pipeline file."""
