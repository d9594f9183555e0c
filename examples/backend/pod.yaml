# A site that comes up once its ConfigMap exists:
#   kubectl create configmap site --from-literal=index.html=hello
apiVersion: v1
kind: Pod
metadata:
  name: site
spec:
  nodeSelector:
    kubernetes.io/hostname: functions
  tolerations:
    - {key: example.com/functions, operator: Exists}
  initContainers:
    - name: token
      image: wait-for
      args: [/var/run/secrets/kubernetes.io/serviceaccount/token]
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
