# These manifests leave out every field that has a default, since a changed default would change their UIDs.
apiVersion: v1
kind: Pod
metadata:
  name: control-plane
  namespace: kube-system
  labels: {tier: control-plane}
  annotations: {example.com/note: "héllo"}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  tolerations: [{operator: Exists, effect: NoExecute}, {key: a, value: b}]
  initContainers:
  - {name: init, image: "lab.test/busybox:1", command: ["true"]}
  containers:
  - name: server
    image: lab.test/busybox:1
    command: [sh, -c, "echo ok >/tmp/index.html; exec httpd -f -p 8099 -h /tmp"]
    ports: [{name: web, containerPort: 8099}]
    env:
    - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
    resources:
      requests: {cpu: 0.0101}
      limits: {memory: 64Mi}
    startupProbe: {tcpSocket: {port: web}, periodSeconds: 1, failureThreshold: 60}
    livenessProbe: {httpGet: {port: web}}
    readinessProbe: {exec: {command: ["true"]}}
    lifecycle: {preStop: {httpGet: {port: 8099}}}
    volumeMounts:
    - {name: scratch, mountPath: /scratch}
    - {name: host, mountPath: /host, readOnly: yes}
    - {name: about, mountPath: /about}
    - {name: projected, mountPath: /projected}
  volumes:
  - name: scratch
  - {name: host, hostPath: {path: /etc/ssl}}
  - {name: about, downwardAPI: {items: [{path: name, mode: 0400, fieldRef: {fieldPath: metadata.name}}]}}
  - {name: projected, projected: {sources: [{downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}]}}
