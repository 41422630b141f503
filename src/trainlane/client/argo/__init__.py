"""Talking to Argo, through its server or through the Kubernetes API."""
