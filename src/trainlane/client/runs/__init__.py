"""Finding, following and reading runs: on Argo, on this machine, or in a store."""
