# A whole pod with no cluster, container runtime, image or root:
#
#   keelet run examples/hello.yaml
#
# With `runtimeClassName: host` its commands run as processes of this machine.
# Each starts in a directory of its own, where its volumes appear: the mount path
# /shared is ./shared.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  greeting: Hello
  planets: |
    Mercury
    Venus
    Earth
    Mars
---
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  runtimeClassName: host
  restartPolicy: Never
  initContainers:
    # An init container runs to its end before the others start.
    - name: prepare
      image: none
      command: [sh, -c]
      args:
        - |
          cp config/planets shared/to-do
          touch shared/done
          echo "There are $(grep -c . shared/to-do) planets to greet."
      volumeMounts:
        - {name: config, mountPath: /config}
        - {name: shared, mountPath: /shared}

    # A sidecar starts before the main container, and is stopped after it.
    - name: counter
      image: none
      restartPolicy: Always
      command: [sh, -c]
      args:
        - |
          trap 'echo "I counted $(grep -c . shared/done) greetings."; exit 0' TERM
          echo "Counting."
          while true; do sleep 1 & wait; done
      volumeMounts:
        - {name: shared, mountPath: /shared}

  containers:
    - name: greeter
      image: none
      command: [sh, -c]
      args:
        - |
          while read -r planet; do
            echo "$GREETING, $planet!" | tee -a shared/done
            sleep 1
          done <shared/to-do
      env:
        - name: GREETING
          valueFrom:
            configMapKeyRef: {name: hello, key: greeting}
      # The pod is Ready once the first greeting is out.
      readinessProbe:
        exec:
          command: [test, -s, shared/done]
        periodSeconds: 1
      volumeMounts:
        - {name: shared, mountPath: /shared}

  volumes:
    - name: config
      configMap: {name: hello}
    - name: shared
      emptyDir: {}
