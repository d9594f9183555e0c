# A site, which comes up once its ConfigMap has a page. With no cluster: go run . pod.yaml
apiVersion: v1
kind: Pod
metadata:
  name: site
spec:
  nodeSelector:
    functions.example.com/serve: "true"
  tolerations:
    - {key: example.com/functions, operator: Exists}
  initContainers:
    - name: content
      image: wait-for
      args: [/site/index.html]
      volumeMounts: [{name: site, mountPath: /site}]
  containers:
    - name: web
      image: serve
      args: ["8080", /site]
      env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
      volumeMounts: [{name: site, mountPath: /site}]
      readinessProbe:
        httpGet: {port: 8080, path: /index.html}
        periodSeconds: 1
        failureThreshold: 1
      livenessProbe:
        tcpSocket: {port: 8080}
  volumes:
    - name: site
      configMap: {name: site, optional: true}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
data:
  index.html: |
    hello
