# Argo's controller, for all namespaces, and its server with the UI.
kubectl create namespace argo
kubectl create configmap workflow-controller-configmap --namespace argo \
  --from-literal 'metricsConfig={enabled: true, secure: false}'

serve workflow-controller env LEADER_ELECTION_DISABLE=true DEFAULT_REQUEUE_TIME=1s \
  workflow-controller --kubeconfig="$KUBECONFIG" --namespace=argo --qps=100 --burst=200 \
  --executor-image="$EXECUTOR_IMAGE" --executor-image-pull-policy=IfNotPresent
# A request with a token acts as that token's owner, and one without as the administrator.
serve argo-server env FIRST_TIME_USER_MODAL=false FEEDBACK_MODAL=false NEW_VERSION_MODAL=false \
  argo server --namespace=argo --secure=false --auth-mode=client --auth-mode=server

await curl --fail http://$GATEWAY:9000/minio/health/ready
await curl --fail http://$GATEWAY:6060/healthz
await curl --fail http://$GATEWAY:2746/api/v1/version
