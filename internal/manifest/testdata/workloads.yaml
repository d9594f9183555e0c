apiVersion: extensions/v1beta1 #! error: apiVersion: must be "apps/v1", not "extensions/v1beta1"
kind: Deployment
metadata: {name: old}
spec:
  replicas: -1 #! error: spec.replicas: must be 0 or more, not -1
  selector: {matchLabels: {app: a}}
  template:
    metadata:
      labels: {app: b} #! error: spec.template.metadata.labels: do not match spec.selector (app=a)
    spec:
      restartPolicy: Never #! error: spec.template.spec.restartPolicy: must be Always in a Deployment
      containers: [] #! error: spec.template.spec.containers: a pod needs at least one container
---
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  template:
    spec: #! error: spec.template.spec.restartPolicy: must be Never or OnFailure in a Job
      containers: [{name: a, image: busybox}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec: #! error: spec.selector: required
  volumeClaimTemplates: [{metadata: {name: data, creationTimestamp: null}, status: {phase: Pending}}]
  template:
    spec:
      containers: [{name: a, image: busybox, volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports:
  - {port: 80} #! error: spec.ports[0].name: required
  - {name: again, port: 80, targetPort: 99999} #! error: spec.ports[1].port: "80/TCP" is already used on line 36 #! error: spec.ports[1].targetPort: must be from 1 to 65535, not 99999
---
apiVersion: v1 #! error: data[.dockerconfigjson]: required in a Secret of type kubernetes.io/dockerconfigjson
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
stringData: {config.json: "{}"}
