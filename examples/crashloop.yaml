# A pod that keeps failing. Run it, and ask about it in a second terminal:
#
#   keelet run examples/crashloop.yaml
#   keelet get
#   keelet why crashloop
#   keelet logs crashloop --previous
#   keelet restart crashloop
apiVersion: v1
kind: Pod
metadata:
  name: crashloop
spec:
  runtimeClassName: host
  containers:
    - name: app
      image: none
      command: [sh, -c]
      args:
        - |
          echo "connecting to the database"
          sleep 0.5
          echo "connection refused"
          exit 3
      terminationMessagePolicy: FallbackToLogsOnError
