# Save the output of this file and use kubectl create -f to import
# it into Kubernetes.
#
# Created with podman-4.9.3
apiVersion: v1
kind: Service
metadata:
  creationTimestamp: "2026-03-01T10:00:00Z"
  labels:
    app: blog-pod
  name: blog-pod
spec:
  ports:
  - name: "80"
    nodePort: 31245
    port: 80
    targetPort: 80
  selector:
    app: blog-pod
  type: NodePort
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    bind-mount-options: /srv/blog:Z
    io.kubernetes.cri-o.SandboxID/blog: 6c1d3f0e
    io.kubernetes.cri-o.TTY/blog: "false"
    io.podman.annotations.autoremove/blog: "FALSE"
  creationTimestamp: "2026-03-01T10:00:00Z"
  labels:
    app: blog-pod
  name: blog-pod
spec:
  automountServiceAccountToken: false
  containers:
  - args:
    - nginx
    - -g
    - daemon off;
    image: docker.io/library/nginx:latest
    name: blog
    ports:
    - containerPort: 80
      hostIP: 127.0.0.1
      hostPort: 8080
    resources: {}
    securityContext:
      capabilities:
        drop:
        - CAP_MKNOD
    tty: true
    volumeMounts:
    - mountPath: /usr/share/nginx/html
      name: srv-blog-host-0
    - mountPath: /var/cache/nginx
      name: cache-pvc
  dnsConfig: {}
  enableServiceLinks: false
  hostname: blog-pod
  volumes:
  - hostPath:
      path: /srv/blog
      type: Directory
    name: srv-blog-host-0
  - name: cache-pvc
    persistentVolumeClaim:
      claimName: blog_cache
status: {}
