package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keelet/keelet/test/lab"
)

const (
	applicationSize = 12
	// applicationURL is the node port of the first Service.
	applicationURL = "http://127.0.0.1:30080/"
)

// component serves its version, and writes to a FIFO once it does.
const component = `---
apiVersion: v1
kind: Service
metadata: {name: app%[1]d}
spec: {selector: {app: app%[1]d}, %[2]s}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app%[1]d}
spec:
  selector: {matchLabels: {app: app%[1]d}}
  template:
    metadata: {labels: {app: app%[1]d}}
    spec:
      containers:
      - name: app
        image: %[3]s
        command: [sh, -c, "trap 'exit 0' TERM; echo %[4]d >/tmp/index.html; httpd -p 8080 -h /tmp; echo >/host/started; sleep 86400 & wait"]
        volumeMounts: [{name: host, mountPath: /host}]
      volumes: [{name: host, hostPath: {path: %[5]s}}]
`

// writeApplication saves Deployments with a Service each. Only the first has the version.
func (d *desk) writeApplication(size, version int) error {
	var text []byte
	ports := "type: NodePort, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]"
	for i := range size {
		text = fmt.Appendf(text, component, i, ports, lab.BusyboxImage, version, filepath.Dir(d.fifo()))
		ports, version = "ports: [{port: 80, targetPort: 8080}]", 0
	}
	return os.WriteFile(filepath.Join(d.Home, "app.yaml"), text, 0o644)
}

// startApplication returns once the program has, and every container runs. It needs the FIFO open.
func (d *desk) startApplication(ctx context.Context, program string, size int, started *os.File) (time.Duration, error) {
	args := []string{"run", "--backend=oci", "--wait", "app.yaml"}
	if program == podmanName {
		args = []string{"kube", "play", "app.yaml"}
	}
	if err := errors.Join(d.writeApplication(size, 0), started.SetReadDeadline(time.Now().Add(3*time.Minute))); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := d.do(ctx, program, args...); err != nil {
		return 0, err
	}
	_, err := io.ReadFull(started, make([]byte, size))
	return time.Since(began), err
}

// editApplication returns how long after a save the new version answers.
func (d *desk) editApplication(ctx context.Context, size int) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, applicationURL, nil)
	if err := errors.Join(err, d.writeApplication(size, 1)); err != nil {
		return 0, err
	}
	began, transport := time.Now(), &http.Transport{DialContext: d.Dial, DisableKeepAlives: true}
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		// With no readiness probe, a new pod gets connections just before it listens.
		if response, err := transport.RoundTrip(request); err == nil {
			body, _ := io.ReadAll(response.Body)
			if response.Body.Close(); strings.TrimSpace(string(body)) == "1" {
				return time.Since(began), nil
			}
		}
	}
	return 0, errors.New("the edit was never served")
}

// cycleApplication starts an application and stops it. Under keelet it edits it too.
func (d *desk) cycleApplication(ctx context.Context, program string, size int) (up, edit time.Duration, _ error) {
	started, err := os.OpenFile(d.fifo(), os.O_RDWR, 0)
	if err != nil {
		return 0, 0, err
	}
	defer started.Close()
	if up, err = d.startApplication(ctx, program, size, started); err != nil {
		return 0, 0, err
	}
	if program == podmanName {
		return up, 0, d.do(ctx, program, "kube", "down", "app.yaml")
	}
	time.Sleep(time.Second + rand.N(200*time.Millisecond))
	edit, err = d.editApplication(ctx, size)
	return up, edit, errors.Join(err, d.do(ctx, program, "down"))
}

// measureApplication compares whole applications under keelet run and podman kube play, without root.
func (r *run) measureApplication(ctx context.Context) (err error) {
	station, err := r.agents[1].lab.AddWorkstation(ctx, keeletName)
	if err != nil {
		return err
	}
	d := &desk{Workstation: station, prefix: filepath.Dir(filepath.Dir(r.podman))}
	defer func() { err = errors.Join(err, d.Close()) }()
	if err := d.setUp(ctx); err != nil {
		return err
	}
	turns := []struct {
		program string
		size    int
	}{{podmanName, applicationSize}, {keeletName, applicationSize}, {keeletName, 10 * applicationSize}}
	// The first round is not counted. It makes podman's network, and fills the caches.
	for round := range 1 + max(r.rounds/6, 1) {
		for _, i := range rand.Perm(len(turns)) {
			program, size := turns[i].program, turns[i].size
			up, edit, err := d.cycleApplication(ctx, program, size)
			if err != nil {
				return fmt.Errorf("%s with %d Deployments: %w", program, size, err)
			}
			if round > 0 {
				r.results.addDuration(fmt.Sprintf("%d Deployments with Services, all Ready, ms", size), program, up)
			}
			if round > 0 && program == keeletName {
				r.results.addDuration(fmt.Sprintf("An edit of one of %d, saved to served, ms", size), program, edit)
			}
			time.Sleep(time.Second)
		}
	}
	return nil
}
