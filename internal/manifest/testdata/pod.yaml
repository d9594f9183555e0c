apiVersion: v1
kind: Pod
metadata:
  name: My_Pod #! error: metadata.name: "My_Pod" is invalid: a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must start and end with an alphanumeric character
  namespace: ../etc #! error: metadata.namespace: "../etc" is invalid: a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and end with an alphanumeric character
  labels:
    app: two words #! error: metadata.labels[app]: "two words" is invalid: a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character
spec: #! error: spec.dnsConfig.nameservers: required when dnsPolicy is None
  restartPolicy: never #! error: spec.restartPolicy: "never" is invalid: must be one of Always, OnFailure, Never; did you mean "Never"?
  activeDeadlineSeconds: 0 #! error: spec.activeDeadlineSeconds: must be from 1 to 2147483647, not 0
  dnsPolicy: None
  hostAliases:
  - {ip: localhost, hostnames: [db]} #! error: spec.hostAliases[0].ip: "localhost" is invalid: must be an IP address
  initContainers:
  - name: app
    image: busybox
    readinessProbe: {tcpSocket: {port: 80}} #! error: spec.initContainers[0].readinessProbe: an init container may have this only as a sidecar (restartPolicy: Always)
  containers:
  - name: app #! error: spec.containers[0].name: "app" is already used on line 15 #! error: spec.containers[0].image: required
    ports:
    - {name: http, containerPort: 70000} #! error: spec.containers[0].ports[0].containerPort: must be from 1 to 65535, not 70000
    - {name: http, containerPort: 80, hostPort: 80, protocol: tcp} #! error: spec.containers[0].ports[1].name: "http" is already used on line 21 #! error: spec.containers[0].ports[1].protocol: "tcp" is invalid: must be one of TCP, UDP, SCTP; did you mean "TCP"?
    - {containerPort: 81, hostPort: 81}
    - {containerPort: 82, hostPort: 81} #! error: spec.containers[0].ports[3].hostPort: ":81/TCP" is already used on line 23
    - {name: far-too-long-a-name} #! error: spec.containers[0].ports[4].name: "far-too-long-a-name" is invalid: must be no more than 15 characters #! error: spec.containers[0].ports[4].containerPort: required
    env:
    - {name: "A=B"} #! error: spec.containers[0].env[0].name: "A=B" is invalid: a valid environment variable name must consist only of printable ASCII characters other than '='
    - {name: B, value: x, valueFrom: {fieldRef: {fieldPath: metadata.name}}} #! error: spec.containers[0].env[1].valueFrom: cannot be combined with value
    - {name: C, valueFrom: {secretKeyRef: {name: s}}} #! error: spec.containers[0].env[2].valueFrom.secretKeyRef.key: required
    envFrom:
    - configMapRef: {} #! error: spec.containers[0].envFrom[0].configMapRef.name: required
    resources:
      requests: {cpu: 2, memroy: 1Gi} #! error: spec.containers[0].resources.requests[cpu]: 2 is more than the limit of 1 #! error: spec.containers[0].resources.requests[memroy]: "memroy" is invalid: must be cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME; did you mean "memory"?
      limits: {cpu: 1}
    startupProbe: {periodSeconds: -1, exec: {}} #! error: spec.containers[0].startupProbe.exec.command: required #! error: spec.containers[0].startupProbe.periodSeconds: must be 1 or more, not -1
    livenessProbe: {successThreshold: 2, tcpSocket: {port: "80"}} #! error: spec.containers[0].livenessProbe.tcpSocket.port: a quoted port is a name: remove the quotes #! error: spec.containers[0].livenessProbe.successThreshold: must be 1 in a startup or liveness probe
    readinessProbe: {httpGet: {port: htpp}, grpc: {port: 80}} #! error: spec.containers[0].readinessProbe: may have only one of grpc, httpGet #! warning: spec.containers[0].readinessProbe.httpGet.port: the container has no port named "htpp"; did you mean "http"?
    lifecycle:
      preStop: {sleep: {seconds: 31}} #! error: spec.containers[0].lifecycle.preStop.sleep.seconds: must be from 0 to 30, not 31
    securityContext: {runAsUser: -1, seccompProfile: {type: Localhost, localhostProfile: ../x}} #! error: spec.containers[0].securityContext.runAsUser: must be from 0 to 2147483647, not -1 #! error: spec.containers[0].securityContext.seccompProfile.localhostProfile: "../x" is invalid: must not contain ".."
    volumeMounts:
    - {name: dta, mountPath: /data} #! error: spec.containers[0].volumeMounts[0].name: the pod has no volume named "dta"; did you mean "data"?
    - {name: data, mountPath: /data, subPath: a/../..} #! error: spec.containers[0].volumeMounts[1].mountPath: "/data" is already used on line 42 #! error: spec.containers[0].volumeMounts[1].subPath: "a/../.." is invalid: must not contain ".."
  volumes:
  - {name: data, emptyDir: {}, hostPath: {path: /tmp}} #! error: spec.volumes[0]: may have only one of emptyDir, hostPath
  - name: config
    configMap:
      name: config
      defaultMode: 644 #! error: spec.volumes[1].configMap.defaultMode: must be from 0 to 0777 (511), not 644; an octal mode starts with 0
      items:
      - {key: a, path: /etc/passwd} #! error: spec.volumes[1].configMap.items[0].path: "/etc/passwd" is invalid: must be a relative path
      - {key: b, path: ..data} #! error: spec.volumes[1].configMap.items[1].path: "..data" is invalid: must not start with ".."
