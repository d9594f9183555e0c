package soak

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/keelet/keelet/test/lab"
)

// observation is a version of a pod, and the length of the journal when it arrived.
// The two sources are ordered by that, and by no clock.
type observation struct {
	lab.Version
	journalSize int64
}

func (s observation) containers() []v1.ContainerStatus {
	return slices.Concat(s.Status.InitContainerStatuses, s.Status.ContainerStatuses)
}

func (s observation) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s@%s %s ready=%t deleted=%t %s", s.Name, s.UID, s.ResourceVersion, s.Status.Phase, s.Ready(), s.DeletionTimestamp != nil, s.Status.Message)
	for _, c := range s.containers() {
		state := "running"
		if r := c.State.Waiting; r != nil {
			state = strings.TrimSpace(r.Reason + " " + r.Message)
		} else if t := c.State.Terminated; t != nil {
			state = fmt.Sprint(t.Reason, " ", t.ExitCode)
		}
		fmt.Fprintf(&text, " [%s#%d %s]", c.Name, c.RestartCount, state)
	}
	return text.String()
}

// note is a line of the journal.
type note struct {
	offset int64
	// run is a random name that each run of a container gives itself.
	pod, uid, container, run, event string
}

func parseJournal(journal string) (notes []note) {
	var offset int64
	for line := range strings.Lines(journal) {
		if f := strings.Fields(line); len(f) == 5 {
			notes = append(notes, note{offset, f[0], f[1], f[2], f[3], f[4]})
		}
		offset += int64(len(line))
	}
	return notes
}

// recorder collects the evidence. Unlike [lab.History] it outlasts a restart of the
// API server, at which it may miss some versions.
type recorder struct {
	journalPath string

	mu           sync.Mutex
	observations []observation
}

func watch(ctx context.Context, client kubernetes.Interface, journalPath string) *recorder {
	r := &recorder{journalPath: journalPath}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", namespace, fields.Everything()),
		ObjectType:    &v1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: r.saw, DeleteFunc: r.saw,
			UpdateFunc: func(before, now any) {
				if before.(*v1.Pod).ResourceVersion != now.(*v1.Pod).ResourceVersion {
					r.saw(now)
				}
			},
		},
	})
	go informer.RunWithContext(ctx)
	return r
}

func (r *recorder) saw(object any) {
	if pod, ok := object.(*v1.Pod); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.observations = append(r.observations, observation{lab.Version{Pod: pod, At: time.Now()}, r.journalSize()})
	}
}

func (r *recorder) all() []observation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.observations)
}

// There is no journal before the first note.
func (r *recorder) journal() string {
	text, _ := os.ReadFile(r.journalPath)
	return string(text)
}

func (r *recorder) journalSize() int64 {
	info, err := os.Stat(r.journalPath)
	if err != nil {
		return 0
	}
	return info.Size()
}
