kind: Pod
metadata:
	name: tabbed #! error: invalid YAML: found character that cannot start any token; indent with spaces, not tabs
---
kind: Pod
metadata:
  name: a
   labels: {} #! error: invalid YAML: mapping values are not allowed in this context
---
kind: Secret
stringData:
  password: *hunter2 #! error: invalid YAML: an alias names no anchor of this document; quote a value that starts with *
---
kind: Pod
metadata:
  name: {{ .Release.Name }} #! error: a key must be a string; if this is a template, render it first (helm template)
---
just words #! error: a document must be an object with apiVersion and kind, not a string
---
replicaCount: 1 #! error: apiVersion: required in a Kubernetes manifest #! error: kind: required in a Kubernetes manifest
---
apiversion: v1 #! error: apiversion: unknown field; did you mean "apiVersion"?
kind: Pod
---
apiVersion: v1
kind: Pdo #! error: kind: unknown kind; did you mean "Pod"?
---
apiVersion: v1
kind: List
itmes: [] #! error: itmes: unknown field; did you mean "items"?
---
apiVersion: v1
kind: Node
metadata: {name: another kind is not looked at}
---
apiVersion: serving.knative.dev/v1
kind: Service
spec: {template: {}}
---
apiVersion: v1
kind: Ｐｏｄ #! error: kind: "Ｐｏｄ" is not the name of a kind
---
```yaml #! error: invalid YAML: found character that cannot start any token; remove the Markdown fence
---
apiVersion: v1
kind: Pod #! error: invalid YAML: mapping values are not allowed in this context; the line above has a no-break space
