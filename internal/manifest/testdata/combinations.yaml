apiVersion: v1
kind: Pod
metadata: {name: resources}
spec:
  restartPolicy: Never
  resources:
    requests: {memory: 32Mi} #! error: spec.resources.requests[memory]: 32Mi is less than the 64Mi that the containers request
    limits: {cpu: 1, ephemeral-storage: 1Gi} #! error: spec.resources.limits[ephemeral-storage]: "ephemeral-storage" is invalid: a whole pod can have only cpu, memory and hugepages-SIZE
  containers:
  - name: app
    image: busybox
    resources:
      requests: {cpu: 1, memory: 64Mi, example.com/a: 1} #! error: spec.containers[0].resources.requests[example.com/a]: needs an equal limit, since this resource cannot be overcommitted
      limits:
        cpu: 2 #! error: spec.containers[0].resources.limits[cpu]: 2 is more than the pod's limit of 1
        example.com/b: 500m #! error: spec.containers[0].resources.limits[example.com/b]: must be a whole number
    resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}] #! error: spec.containers[0].resizePolicy[0].restartPolicy: must be NotRequired in a pod whose restartPolicy is Never
    env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1Mi}}}] #! error: spec.containers[0].env[0].valueFrom.resourceFieldRef.divisor: must be one of 1, 1m
---
apiVersion: v1
kind: Pod
metadata: {name: host}
spec:
  hostNetwork: true
  hostnameOverride: web #! error: spec.hostnameOverride: cannot be combined with hostNetwork or setHostnameAsFQDN
  securityContext:
    sysctls: [{name: net.ipv4.ip_forward, value: "1"}] #! error: spec.securityContext.sysctls[0].name: a sysctl of the network is not allowed with hostNetwork
  containers:
  - name: app
    image: busybox
    securityContext: {procMount: Unmasked} #! error: spec.containers[0].securityContext.procMount: Unmasked needs hostUsers: false
    resources: #! error: spec.containers[0].resources: huge pages need a request or a limit of cpu or memory too
      limits: {hugepages-2Mi: 3Mi} #! error: spec.containers[0].resources.limits[hugepages-2Mi]: must be a whole number of pages, of a size such as hugepages-2Mi
---
apiVersion: v1
kind: Pod
metadata: {name: volumes}
spec:
  volumes:
  - {name: optional, configMap: {name: No_Such_Name, optional: true}}
  - name: projected
    projected:
      sources:
      - configMap: {name: a, items: [{key: a, path: same}]}
      - secret: {name: b, items: [{key: b, path: same}]} #! error: spec.volumes[1].projected.sources[1].secret.items[0].path: "same" is already used on line 44
  containers:
  - name: app
    image: busybox
    volumeMounts: [{name: optional, mountPath: /a, recursiveReadOnly: Enabled}] #! error: spec.containers[0].volumeMounts[0].recursiveReadOnly: needs readOnly: true
    volumeDevices: [{name: projected, devicePath: /dev/a}] #! error: spec.containers[0].volumeDevices[0].name: only a volume claim can be a block device
    env: [{name: A, valueFrom: {fileKeyRef: {volumeName: optional, path: a, key: A}}}] #! error: spec.containers[0].env[0].valueFrom.fileKeyRef.volumeName: must name an emptyDir volume
