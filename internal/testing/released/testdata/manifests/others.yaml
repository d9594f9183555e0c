apiVersion: v1
kind: Pod
metadata: {name: pod-limits}
spec:
  resources: {limits: {memory: 128Mi}}
  containers:
  - {name: app, image: "lab.test/busybox:1", command: [sleep, "3600"], resources: {limits: {cpu: 100m, memory: 32Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: pod-requests}
spec:
  resources: {requests: {memory: 32Mi}}
  containers:
  - {name: app, image: "lab.test/busybox:1", command: [sleep, "3600"], resources: {limits: {cpu: 100m, memory: 32Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: untagged}
spec:
  containers:
  - {name: app, image: lab.test/absent, readinessProbe: {grpc: {port: 9000}}}
---
apiVersion: v1
kind: Pod
metadata: {name: fixed, uid: chosen-by-the-manifest}
spec:
  containers:
  - {name: app, image: "lab.test/busybox:1", command: [sleep, "3600"]}
