apiVersion: v1
kind: Pod
metadata: {name: plain, annotations: {a: b}}
spec: {nodeSelector: {disk: ssd}, containers: [{name: app, image: v1}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template: {metadata: {labels: {app: shop}}, spec: {serviceAccountName: robot, containers: [{name: app, image: v1}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: app, image: v1}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  ordinals: {start: 1}
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}}]
  template: {metadata: {labels: {app: db}}, spec: {tolerations: [{operator: Exists}], containers: [{name: app, image: v1}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: shop}
spec:
  activeDeadlineSeconds: 600
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: v1}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed, annotations: {helm.sh/hook: pre-install}}
spec:
  backoffLimit: 0
  completionMode: Indexed
  template: {spec: {restartPolicy: OnFailure, containers: [{name: app, image: v1}]}}
