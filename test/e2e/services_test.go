package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelet/keelet/test/lab"
)

const servicesManifest = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  serviceName: peers
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: httpd
        image: BUSYBOX
        command: [sh, -c, 'mkdir /www; hostname | tee /www/ready >/www/index.html; exec httpd -f -p 8080 -h /www']
        ports: [{name: page, containerPort: 8080}]
        readinessProbe: {httpGet: {port: page, path: /ready}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: wget
    image: BUSYBOX
    command: [sh, -c, 'while sleep 0.3; do wget -qO- http://web >>/out/seen 2>/dev/null; done']
    volumeMounts: [{name: out, mountPath: /out}]
  volumes: [{name: out, hostPath: {path: HOMEDIR/out, type: DirectoryOrCreate}}]
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{name: http, port: 80, targetPort: page, nodePort: 30080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: sticky}, spec: {type: LoadBalancer, sessionAffinity: ClientIP, selector: {app: web}, ports: [{port: 8000, targetPort: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: peers}, spec: {clusterIP: None, selector: {app: web}, ports: [{name: http, port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: web.default.svc.cluster.local}}
---
{apiVersion: v1, kind: Service, metadata: {name: empty}, spec: {selector: {app: none}, ports: [{port: 80}]}}
`

// answers waits until the pages of many requests from the laptop are exactly some.
func (l *laptop) answers(url string, want ...string) {
	l.t.Helper()
	l.eventually(func() error {
		pages := map[string]bool{}
		for range 30 {
			page, err := l.get(url)
			if err != nil {
				return err
			}
			pages[strings.TrimSpace(page)] = true
		}
		if got := slices.Sorted(maps.Keys(pages)); !slices.Equal(got, want) {
			return fmt.Errorf("%s answers with %q, want %q", url, got, want)
		}
		return nil
	})
}

// keepRequesting requests a URL from several clients, until the function that it returns is
// called. That fails the test if any request has failed, and returns their number.
func (l *laptop) keepRequesting(url string) (stop func() int) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var clients errgroup.Group
	var counts [3]int
	for i := range counts {
		clients.Go(func() error {
			for ; ctx.Err() == nil; counts[i]++ {
				if _, err := l.get(url); err != nil {
					return fmt.Errorf("request %d of a client: %w", counts[i], err)
				}
				time.Sleep(10 * time.Millisecond) // The pods need the processors too.
			}
			return nil
		})
	}
	return func() int {
		l.t.Helper()
		cancel()
		l.must(clients.Wait())
		return counts[0] + counts[1] + counts[2]
	}
}

func TestServicesOfARun(t *testing.T) {
	asRootAndUser(t, func(l *laptop) {
		const command, nodePort = "keelet run app.yaml --publish 9090:peers:http", "http://127.0.0.1:30080"
		l.write("app.yaml", servicesManifest)

		var taken net.Listener
		l.must(l.Within(func() (err error) {
			taken, err = net.Listen("tcp4", "127.0.0.1:30080")
			return err
		}))
		l.ends(1, command, "Service web: host port 127.0.0.1:30080/TCP is in use", "nothing was started")
		l.must(taken.Close())

		run := l.background(command)
		l.shows(run, `Service web is at `+nodePort+`$`, `Service peers is at http://127.0.0.1:9090$`,
			`Service sticky is at http://127.0.0.1:8000 and http://127.0.0.1:3\d{4}$`, `^client +\* Ready`)
		l.answers(nodePort, "web-0", "web-1")
		l.answers("http://127.0.0.1:9090", "web-0", "web-1")
		if open := l.do("ss -Hlntu | grep -v ' 127.0.0.1:' || true"); open != "" {
			l.t.Errorf("these listen beyond loopback:\n%s", open)
		}

		inClient := func(script string, patterns ...string) string {
			l.t.Helper()
			return l.do("keelet exec client -- sh -c '"+script+"'", patterns...)
		}
		inClient("cat /etc/resolv.conf", `^search default.svc.cluster.local svc.cluster.local cluster.local`, `ndots:5`)
		inClient("env", `^WEB_SERVICE_HOST=10\.96\.`, `^WEB_SERVICE_PORT_HTTP=80$`, `^STICKY_PORT=tcp://10\.96\..*:8000$`)
		inClient(`for host in $WEB_SERVICE_HOST web web.default WEB.default.svc.cluster.local alias peers:8080; do wget -qO- http://$host || exit; done`, `\A(web-[01]\n){6}\z`)
		inClient("wget -qO- http://web-1.peers:8080", `\Aweb-1$`)
		inClient("for i in $(seq 20); do wget -qO- http://sticky:8000; done", `\A((web-0\n){20}|(web-1\n){20})\z`)
		inClient("! wget -qO- http://empty", "Connection refused")
		inClient("nslookup -type=srv _http._tcp.peers.default.svc.cluster.local", `8080 web-0\.peers\.default`, `8080 web-1\.peers\.default`)
		inClient("nslookup $WEB_SERVICE_HOST", `name = web\.default\.svc\.cluster\.local`)
		clusterIP := inClient("echo $WEB_SERVICE_HOST")

		l.do("keelet exec web-0 -- rm /www/ready")
		l.answers(nodePort, "web-1")
		l.do("keelet exec web-1 -- wget -qO- http://web", `\Aweb-1$`)
		inClient("! wget -qO- http://web-0.peers:8080", "bad address")

		forward := l.background("keelet port-forward web-0 7000:page")
		forwardService := l.background("keelet port-forward svc/web 7001:80")
		l.answers("http://127.0.0.1:7000", "web-0")
		l.answers("http://127.0.0.1:7001", "web-1")
		l.ends(1, "keelet port-forward web-1 7000:8080", "port 127.0.0.1:7000 is in use")
		l.must(errors.Join(forward.Stop(syscall.SIGTERM), forwardService.Stop(syscall.SIGTERM)))

		// Without the agent, and while the next takes over, nothing changes.
		stop := l.keepRequesting(nodePort)
		l.must(run.Stop(syscall.SIGKILL))
		l.until("rm -f out/seen; sleep 1; cat out/seen", `^web-1\nweb-1$`)
		run = l.background(command)
		l.shows(run, `Service web is at `+nodePort)
		l.do("keelet exec web-0 -- touch /www/ready")
		l.answers(nodePort, "web-0", "web-1")
		stop()

		for _, pid := range l.processes("keelet-network") {
			l.must(syscall.Kill(pid, syscall.SIGKILL))
		}
		l.until("keelet get --no-headers | grep -cE '1/1 +Running +1'", "^3$")
		l.answers(nodePort, "web-0", "web-1")
		inClient("wget -qO- http://web && echo $WEB_SERVICE_HOST", `^web-[01]\n`+regexp.QuoteMeta(clusterIP))

		l.must(run.Stop(syscall.SIGTERM))
		l.checkNothingLeft()
	})
}

func TestTheExampleApplicationRollsWithoutAFailureAndKeepsItsData(t *testing.T) {
	t.Parallel()
	const url = "http://127.0.0.1:30080"
	l := newLaptop(t, false)
	registry, logIn := l.serveRealImages(realImages()...)
	example, err := os.ReadFile(filepath.Join(cluster.Checkout, "examples/application.yaml"))
	l.must(err)
	l.do(logIn + " && mkdir examples")
	l.write("examples/application.yaml", strings.ReplaceAll(string(example), "image: ", "image: "+registry.Host+"/"))

	run := l.background("keelet run examples/application.yaml")
	l.shows(run, "Service site is at "+url+"$")
	var migration string
	l.eventually(func() error {
		page, err := l.get(url)
		migration = regexp.MustCompile("Migrated at .*").FindString(page)
		return errors.Join(err, matching("the page", page, "^Migrated at"))
	})
	replicas := func(title string, first int) (pages []string) {
		for i := range 3 {
			pages = append(pages, fmt.Sprintf("%s\n%s\nReplica number %d", title, migration, first+i))
		}
		return pages
	}
	l.answers(url, replicas("First edition", 1)...)

	stop := l.keepRequesting(url)
	l.do("sed -i 's/First edition/Second edition/' examples/application.yaml")
	l.answers(url, replicas("Second edition", 4)...)
	l.until("keelet get --no-headers | grep -c ^site", "^3$")
	t.Logf("%d requests were answered during the rollout", stop())

	l.do("keelet down")
	_, err = run.Wait(patience)
	l.must(err)
	l.checkNothingLeft()

	// The first run's row is still in PostgreSQL, and Redis counts on.
	run = l.background("keelet run examples/application.yaml")
	l.eventually(func() error {
		page, err := l.get(url)
		return errors.Join(err, matching("the page", page, `\ASecond edition\n`+regexp.QuoteMeta(migration)+`\n(Migrated at .*\n)?Replica number [789]$`))
	})
	l.must(run.Stop(syscall.SIGTERM))
	l.checkNothingLeft()
}

// The members are not ready until they have a quorum, so they must find each other before that.
const etcdManifest = `
apiVersion: v1
kind: Service
metadata: {name: members}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: etcd}
  ports: [{name: peer, port: 2380}]
---
apiVersion: v1
kind: Service
metadata: {name: etcd}
spec:
  selector: {app: etcd}
  ports: [{port: 2379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  serviceName: members
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: etcd}}
  template:
    metadata: {labels: {app: etcd}}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
      - name: etcd
        image: REGISTRY/etcd:3
        env: [{name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        args:
        - etcd
        - --name=$(NAME)
        - --data-dir=/data/etcd
        - --listen-peer-urls=http://0.0.0.0:2380
        - --listen-client-urls=http://0.0.0.0:2379
        - --initial-advertise-peer-urls=http://$(NAME).members:2380
        - --advertise-client-urls=http://$(NAME).members:2379
        - --initial-cluster=etcd-0=http://etcd-0.members:2380,etcd-1=http://etcd-1.members:2380,etcd-2=http://etcd-2.members:2380
        readinessProbe: {httpGet: {port: 2379, path: /health}, periodSeconds: 1, timeoutSeconds: 10}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

func TestEtcdMembersFindEachOtherByDNSAndReachAQuorum(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	registry, logIn := l.serveRealImages(lab.Etcd())
	l.do(logIn)
	l.write("etcd.yaml", strings.ReplaceAll(etcdManifest, "REGISTRY", registry.Host))
	run := l.background("keelet run etcd.yaml")
	l.shows(run, `^etcd-0 +\* Ready`, `^etcd-1 +\* Ready`, `^etcd-2 +\* Ready`)

	const etcdctl = "keelet exec etcd-0 -- etcdctl --dial-timeout=30s --command-timeout=30s "
	l.do(etcdctl+"--endpoints=etcd:2379 put planet Mars", "^OK")
	for i := range 3 {
		l.do(fmt.Sprintf("%s--endpoints=etcd-%d.members:2379 get planet", etcdctl, i), "^Mars")
	}
	l.do(etcdctl+"member list", `started, etcd-0,`, `started, etcd-1,`, `started, etcd-2,`)
	l.must(run.Stop(syscall.SIGTERM))
	l.checkNothingLeft()
}
