apiVersion: v1
kind: Pod
metadata:
  annotations: {example.com/endpoint: "10.0.0.1:2379"}
  creationTimestamp: null
  labels: {tier: control-plane, component: store}
  name: store
  namespace: kube-system
  unknownField: 1
spec:
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext: {seccompProfile: {type: RuntimeDefault}, supplementalGroups: [], sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]}
  tolerations: [{operator: Exists}]
  overhead: {cpu: 0.0101}
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchExpressions: [{key: a, operator: Exists}]}}]}}
  initContainers:
  - {name: side, image: "side@sha256:0000000000000000000000000000000000000000000000000000000000000000", restartPolicy: Always, resources: {limits: {memory: 1.5Gi}}}
  containers:
  - name: store
    image: example.com:5000/store:3.6
    command: [store, "--peers=a,b", "naïve\n"]
    args: []
    env:
    - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
    - {name: KEY, valueFrom: {fileKeyRef: {volumeName: scratch, path: env, key: K}}}
    ports: [{name: probe-port, containerPort: 2381}]
    livenessProbe: {httpGet: {host: 127.0.0.1, port: probe-port}, failureThreshold: 8}
    readinessProbe: {grpc: {port: 2379}}
    lifecycle: {preStop: {httpGet: {port: 2381}}, postStart: {sleep: {seconds: 1}}}
    resources: {requests: {cpu: 100m, memory: 1024Mi}, limits: {cpu: 2, ephemeral-storage: 1e9}}
    volumeMounts: [{name: data, mountPath: /data}, {name: scratch, mountPath: /tmp}]
  - {name: latest, image: tool, resources: {limits: {}}}
  volumes:
  - {name: data, hostPath: {path: /var/lib/store, type: DirectoryOrCreate}}
  - {name: untyped, hostPath: {path: /etc}}
  - {name: scratch}
  - {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
  - {name: picture, image: {reference: "data:latest"}}
  - {name: facts, downwardAPI: {items: [{path: l, fieldRef: {fieldPath: metadata.labels}}]}}
  - {name: both, projected: {sources: [{downwardAPI: {items: [{path: l, fieldRef: {fieldPath: metadata.name}}]}}]}}
status: {}
