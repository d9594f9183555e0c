apiVersion: v1
kind: Pod
metadata:
  name: etcd
  uid: ../../etc #! error: metadata.uid: must be at most 63 letters, digits and inner dashes
spec:
  serviceAccountName: admin #! error: spec.serviceAccountName: a static pod may not refer to a service account
  hostNetwrok: true #! warning: spec.hostNetwrok: unknown field; did you mean "hostNetwork"?
  containers:
  - name: etcd
    image: etcd
    image: etcd:3 #! warning: spec.containers[0].image: repeats the field on line 11
    envFrom: [{secretRef: {name: s}}] #! error: spec.containers[0].envFrom[0].secretRef.name: a static pod may not refer to a Secret
  volumes:
  - {name: data, persistentVolumeClaim: {claimName: data}} #! error: spec.volumes[0]: a static pod may not refer to a volume claim
---
apiVersion: v1
kind: ConfigMap #! error: kind: a static manifest may hold only pods
metadata: {name: config}
