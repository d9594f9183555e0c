package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

func realImages() []lab.DebianImage {
	return []lab.DebianImage{lab.Nginx(), lab.Redis(), lab.PostgreSQL()}
}

// provideRealImages fetches what the tests of real software need, while the network is in reach.
func provideRealImages(ctx context.Context, dir string) error {
	for _, image := range append(realImages(), lab.Etcd()) {
		if _, err := image.Fetch(ctx); err != nil {
			return err
		}
	}
	return lab.ProvideDistribution(ctx, dir)
}

// serveRealImages puts images in a real registry, and returns a command line that logs in to it.
func (l *laptop) serveRealImages(images ...lab.DebianImage) (registry *lab.Distribution, logIn string) {
	l.t.Helper()
	registry, err := l.StartDistribution(l.t.Context())
	l.must(err)
	l.t.Cleanup(func() { l.must(registry.Close()) })
	for _, image := range images {
		_, err := registry.Push(l.t.Context(), image)
		l.must(err)
	}
	login := base64.StdEncoding.EncodeToString([]byte(registry.Username + ":" + registry.Password))
	return registry, fmt.Sprintf(`mkdir -p .docker && echo '{"auths": {%q: {"auth": %q}}}' >.docker/config.json`, registry.Host, login)
}

// get requests a URL from the laptop.
func (l *laptop) get(url string) (string, error) {
	request, err := http.NewRequestWithContext(l.t.Context(), http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DialContext: l.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(body), err
}

const realApplication = `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: nginx
    image: REGISTRY/nginx:1
    ports: [{containerPort: 80, hostPort: 8080}]
    readinessProbe: {httpGet: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: cache}
spec:
  containers:
  - name: redis
    image: REGISTRY/redis:7
    args: [redis-server, --protected-mode, "no", --appendonly, "yes"]
    readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}
    volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: cache}}]
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  containers:
  - name: postgres
    image: REGISTRY/postgres:15
    env: [{name: POSTGRES_PASSWORD, value: hunter2}]
    readinessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1]}, periodSeconds: 1, timeoutSeconds: 10}
    volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: db}}]
`

func TestRealSoftwareServesAndKeepsItsDataWithoutRoot(t *testing.T) {
	t.Parallel()
	l := newLaptop(t, false)
	registry, logIn := l.serveRealImages(realImages()...)
	l.write("app.yaml", strings.ReplaceAll(realApplication, "REGISTRY", registry.Host))
	l.ends(1, "keelet images pull "+registry.Host+"/nginx:1", "login")
	l.do(logIn)
	start := func() *lab.Process {
		run := l.background("keelet run app.yaml")
		l.shows(run, `^web +\* Ready`, `^cache +\* Ready`, `^db +\* Ready`)
		return run
	}
	const address = `"$(keelet get -o wide --no-headers %s | grep -oE '([0-9]+\.){3}[0-9]+')"`
	redis := "keelet exec cache -- redis-cli -h " + fmt.Sprintf(address, "cache") + " "
	psql := "keelet exec db -- env PGPASSWORD=hunter2 psql -At -U postgres -h " + fmt.Sprintf(address, "db") + " -c "

	run := start()
	page, err := l.get("http://127.0.0.1:8080/")
	l.must(err)
	l.must(matching("the page", page, "Welcome to nginx"))
	l.shows(run, `^web/nginx +\| .*"GET / HTTP/1.1" 200 .*Go-http-client`)
	l.do(redis+"set planet Mars", "^OK")
	l.do(psql + `"create table planets as select 'Venus' as name"`)
	l.must(run.Stop(syscall.SIGTERM))
	l.must(matching("the output", run.Output(), "received fast shutdown request"))
	l.checkNothingLeft()

	// The database's files are a mapped user's, so the backup needs that user's rights.
	data := strings.TrimSpace(l.do("ls -d .local/state/keelet/roots/*/claims/default/db"))
	l.ends(2, "tar -C "+data+" -cf backup.tar .", "Permission denied")
	l.do("keelet unshare tar -C " + data + " -cf backup.tar --numeric-owner .")
	l.do("keelet claims rm db && ! test -e "+data, "^claim db deleted")
	l.do("mkdir " + data + " && keelet unshare tar -C " + data + " -xf backup.tar --numeric-owner")

	run = start()
	l.do(redis+"get planet", "^Mars")
	l.do(psql+`"select name from planets"`, "^Venus")
	l.must(run.Stop(syscall.SIGTERM))
	l.checkNothingLeft()
}
