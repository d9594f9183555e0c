# A web server that stays up until Ctrl-C. It needs only Go.
#
#   keelet run examples/server.yaml
#   curl http://127.0.0.1:8642
#
# Edit the page below and save: it changes under the running server. Edit the
# Deployment and save: the pod is replaced.
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
data:
  index.html: |
    <h1>Served by keelet</h1>
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: program
data:
  main.go: |
    package main

    import (
    	"log"
    	"net/http"
    	"os"
    	"os/signal"
    	"syscall"
    )

    func main() {
    	go func() { log.Fatal(http.ListenAndServe(os.Args[1], http.FileServer(http.Dir("site")))) }()
    	log.Println("serving on", os.Args[1])
    	stop := make(chan os.Signal, 1)
    	signal.Notify(stop, syscall.SIGTERM)
    	log.Println("goodbye:", <-stop)
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      runtimeClassName: host
      initContainers:
        - name: build
          image: none
          command: [go, build, -o, bin/server, src/main.go]
          volumeMounts:
            - {name: program, mountPath: /src}
            - {name: bin, mountPath: /bin}
      containers:
        - name: http
          image: none
          command: [bin/server, "127.0.0.1:8642"]
          ports:
            - {name: http, containerPort: 8642}
          readinessProbe:
            httpGet: {port: http}
          livenessProbe:
            tcpSocket: {port: http}
          volumeMounts:
            - {name: site, mountPath: /site}
            - {name: bin, mountPath: /bin}
      volumes:
        - name: program
          configMap: {name: program}
        - name: site
          configMap: {name: site}
        - name: bin
          emptyDir: {}
