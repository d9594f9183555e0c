// Package events sends the events of pods and of the node to the API server.
//
// Recording never blocks and never fails. Repeats become one event with a count,
// a noisy container is limited without silencing others, and an outage is
// bridged by a bounded queue.
package events

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/kube"
)

const (
	// Events are sent after a quiet period, or after maxDelay, so that the starts and stops
	// that they describe get the API server and the CPU first.
	quietPeriod = 400 * time.Millisecond
	maxDelay    = 3 * time.Second

	// flushTimeout is how long the queued events may take to send once the agent stops.
	flushTimeout = time.Second

	maxQueued  = 2048
	maxMessage = 4096
	// Each topic may send topicBurst events, then one each topicRefill.
	topicBurst  = 25
	topicRefill = time.Minute
	// maxRefusals keeps one event that the server will not take from blocking the rest.
	maxRefusals = 3
)

// Config configures a [Recorder].
type Config struct {
	Client *kube.Client
	Node   string
	// QPS and Burst limit the whole node. A QPS of zero means no limit.
	QPS, Burst int
	// Off drops every event.
	Off bool
	Log *slog.Logger
}

// Recorder records events, and sends them once it is started.
type Recorder struct {
	cfg    Config
	sender wait.Job

	mu                      sync.Mutex
	queue                   []*series
	series                  recent[key, *series]
	limits                  recent[topic, *limit]
	lastName                int64
	firstQueued, lastQueued time.Time
	nodeUID                 types.UID
}

// topic is the unit of rate limiting: one reason, about one container or object.
type topic struct {
	kind, namespace, name, fieldPath string
	uid                              types.UID
	reason                           string
}

// limit is that of one topic, of the object that has the UID.
type limit struct {
	uid types.UID
	rate.Limiter
}

type key struct {
	topic
	eventType, message string
}

// series is an event and its repeats.
type series struct {
	key
	id          int64
	first       time.Time
	annotations map[string]string
	// Only the sender uses stored. The other fields are guarded by Recorder.mu.
	stored bool
	last   time.Time
	count  int32
	queued bool
}

// New returns a Recorder.
func New(cfg Config) *Recorder { return &Recorder{cfg: cfg} }

// Pod records an event of a pod, or of the container at fieldPath.
func (r *Recorder) Pod(pod *v1.Pod, fieldPath, eventType, reason, message string) {
	r.AnnotatedPod(pod, fieldPath, eventType, reason, message, nil)
}

// AnnotatedPod is [Recorder.Pod] with annotations, which must not be modified afterwards.
func (r *Recorder) AnnotatedPod(pod *v1.Pod, fieldPath, eventType, reason, message string, annotations map[string]string) {
	r.record(key{topic{"Pod", pod.Namespace, pod.Name, fieldPath, pod.UID, reason}, eventType, message}, annotations)
}

// Claim records an event of a claim.
func (r *Recorder) Claim(claim *v1.PersistentVolumeClaim, eventType, reason, message string) {
	r.record(key{topic{"PersistentVolumeClaim", claim.Namespace, claim.Name, "", claim.UID, reason}, eventType, message}, nil)
}

// Node records an event of the node.
func (r *Recorder) Node(eventType, reason, message string) {
	// kubectl describe also finds a node's events that have its name as the UID, which
	// serves until the real one is known.
	r.record(key{topic{kind: "Node", name: r.cfg.Node, uid: types.UID(r.cfg.Node), reason: reason}, eventType, message}, nil)
}

// SetNodeUID gives the UID for the node's events that are yet to be sent.
func (r *Recorder) SetNodeUID(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nodeUID = uid
}

// Forget drops the counts and limits of a pod that has gone. Its queued events are still sent.
func (r *Recorder) Forget(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.series.forget(func(s *series) bool { return s.uid == uid })
	r.limits.forget(func(l *limit) bool { return l.uid == uid })
}

func (r *Recorder) record(k key, annotations map[string]string) {
	if r.cfg.Off {
		return
	}
	if len(k.message) > maxMessage {
		k.message = k.message[:maxMessage] + "…"
	}
	k.message = strings.ToValidUTF8(k.message, "\uFFFD")

	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	s := r.series.get(k, func() *series {
		r.lastName = max(r.lastName+1, now.UnixNano())
		return &series{key: k, id: r.lastName, first: now, annotations: annotations}
	})
	// A repeat that is not sent still counts, and shows in the next that is.
	s.count++
	s.last = now
	allowance := r.limits.get(k.topic, func() *limit { return &limit{k.uid, *rate.NewLimiter(rate.Every(topicRefill), topicBurst)} })
	if s.queued || !allowance.AllowN(now, 1) || len(r.queue) == maxQueued {
		return
	}
	if len(r.queue) == 0 {
		r.firstQueued = now
		r.sender.Wake()
	}
	r.queue, s.queued, r.lastQueued = append(r.queue, s), true, now
}

// Start sends events, in order, until the context ends. It then tries once, briefly, to
// send those that are still queued.
func (r *Recorder) Start(ctx context.Context, group *sync.WaitGroup) {
	pace := rate.NewLimiter(rate.Inf, 0)
	if r.cfg.QPS > 0 {
		pace = rate.NewLimiter(rate.Limit(r.cfg.QPS), max(r.cfg.Burst, 1))
	}
	errorLog := kube.ErrorLog{Log: r.cfg.Log, Task: "send events"}
	r.sender.Start(ctx, group, func(ctx context.Context) time.Duration {
		if left := r.untilDue(); left > 0 && ctx.Err() == nil {
			return left
		}
		return r.sendQueued(ctx, pace, &errorLog)
	})
}

func (r *Recorder) untilDue() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return wait.UntilWoken
	}
	return min(time.Until(r.lastQueued.Add(quietPeriod)), time.Until(r.firstQueued.Add(maxDelay)))
}

func (r *Recorder) sendQueued(ctx context.Context, pace *rate.Limiter, errorLog *kube.ErrorLog) time.Duration {
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSending()
	defer context.AfterFunc(ctx, func() {
		wait.For(sending, flushTimeout)
		stopSending()
	})()
	for s, more := r.dequeue(); s != nil; s, more = r.dequeue() {
		if pace.Wait(sending) != nil {
			return wait.Finished
		}
		r.deliver(ctx, sending, s, errorLog)
		// An event that came meanwhile begins a new batch, and has woken the sender.
		if !more {
			break
		}
	}
	return wait.UntilWoken
}

// dequeue returns nil if nothing is queued.
func (r *Recorder) dequeue() (s *series, more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return nil, false
	}
	if s, r.queue = r.queue[0], r.queue[1:]; len(r.queue) == 0 {
		r.queue = nil
	}
	return s, r.queue != nil
}

// deliver retries until ctx ends. The context sending bounds each request.
func (r *Recorder) deliver(ctx, sending context.Context, s *series, errorLog *kube.ErrorLog) {
	r.mu.Lock()
	s.queued = false
	event := r.eventLocked(s)
	r.mu.Unlock()

	refusals := 0
	// An event that cannot be delivered is dropped. The cause has been logged.
	_, _ = r.cfg.Client.Retry(ctx, 5*time.Second, func() (done bool, err error) {
		err = r.send(sending, s, event)
		// The events of a namespace that is being deleted are of no use to anyone.
		if apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) || apierrors.IsNotFound(err) {
			return true, err
		}
		errorLog.Note(err)
		if kube.Refused(err) {
			refusals++
		}
		return err == nil || refusals == maxRefusals, err
	})
}

func (r *Recorder) send(ctx context.Context, s *series, event *v1.Event) error {
	events := r.cfg.Client.Events(event.Namespace)
	if s.stored {
		patch := fmt.Appendf(nil, `{"count":%d,"lastTimestamp":%q}`, event.Count, event.LastTimestamp.UTC().Format(time.RFC3339))
		// The server drops events after an hour.
		if _, err := events.Patch(ctx, event.Name, patch); !apierrors.IsNotFound(err) {
			return err
		}
	}
	err := events.Submit(ctx, event)
	if apierrors.IsAlreadyExists(err) {
		err = nil // An earlier try landed after all.
	}
	s.stored = err == nil
	return err
}

func (r *Recorder) eventLocked(s *series) *v1.Event {
	suffix := fmt.Sprintf(".%x", s.id)
	stem := strings.TrimRight(s.name[:min(len(s.name), 253-len(suffix))], ".-")
	event := &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: s.namespace, Name: stem + suffix, Annotations: s.annotations},
		InvolvedObject: v1.ObjectReference{APIVersion: "v1", Kind: s.kind, Namespace: s.namespace, Name: s.name, UID: s.uid, FieldPath: s.fieldPath},
		Type:           s.eventType, Reason: s.reason, Message: s.message,
		Count: s.count, FirstTimestamp: metav1.NewTime(s.first), LastTimestamp: metav1.NewTime(s.last),
		// Tools select a node agent's events by this name.
		Source:              v1.EventSource{Component: "kubelet", Host: r.cfg.Node},
		ReportingController: "kubelet", ReportingInstance: r.cfg.Node,
	}
	if s.kind == "Node" && r.nodeUID != "" {
		event.InvolvedObject.UID = r.nodeUID
	}
	if event.Namespace == "" {
		event.Namespace = metav1.NamespaceDefault
	}
	return event
}
