apiVersion: v1
kind: Pod
metadata:
  name: types
  labels:
    version: 1.0 #! error: metadata.labels[version]: must be a string, not a number: put it in quotes
spec:
  hostNetwork: "true" #! error: spec.hostNetwork: must be a boolean, not a string: remove the quotes
  restartpolicy: Never #! error: spec.restartpolicy: unknown field; did you mean "restartPolicy"?
  volumes: #! error: spec.volumes: must be a list, not a mapping: start each item with "- "
    name: data
  containers:
  - name: a
    name: b #! error: spec.containers[0].name: repeats the field on line 13
    image: busybox
    command: sleep 1 #! error: spec.containers[0].command: must be a list, not a string
    wholly: unknown #! error: spec.containers[0].wholly: unknown field
    env:
    - {name: DEBUG, value: yes} #! error: spec.containers[0].env[0].value: must be a string, not a boolean: put it in quotes
    ports:
    - containerPort: "80" #! error: spec.containers[0].ports[0].containerPort: must be a number, not a string: remove the quotes
    - containerPort: 80.5 #! error: spec.containers[0].ports[1].containerPort: must be a whole number that fits in 32 bits
    - containerPort: 4294967376 #! error: spec.containers[0].ports[2].containerPort: must be a whole number that fits in 32 bits
    resources:
      limits: {memory: 1GB} #! error: spec.containers[0].resources.limits[memory]: "1GB" is not a quantity such as 250m, 2 or 64Mi
    livenessProbe:
      htpGet: {port: 80} #! error: spec.containers[0].livenessProbe.htpGet: unknown field; did you mean "httpGet"?
---
apiVersion: v1
kind: Secret
metadata: {name: no-value-is-shown}
data:
  password: hunter2! #! error: data[password]: must be base64; plain text belongs in a Secret's stringData or a ConfigMap's data
stringData:
  pin: 1234 #! error: stringData[pin]: must be a string, not a number: put it in quotes
  a/b: hunter2 #! error: stringData[…]: what is written here is invalid: a valid config key must consist of alphanumeric characters, '-', '_' or '.'
