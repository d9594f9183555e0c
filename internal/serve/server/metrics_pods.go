package server

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// podSeries counts the starts and ends of pods and containers.
type podSeries struct {
	containersPerPod, workerStarts, starts, totalStarts, ownStarts prometheus.Histogram
	work, sandboxRuns, pulls                                       *prometheus.HistogramVec
	sandboxes, failedSandboxes                                     prometheus.Counter
	userNamespaces, failedUserNamespaces                           prometheus.Counter
	sandboxErrors, containers, failedContainers, exits             *prometheus.CounterVec
	rejections, evictions, preemptions, collectedImages            *prometheus.CounterVec
}

func newPodSeries(r registry) podSeries {
	startBuckets := []float64{0.5, 1, 2, 3, 4, 5, 6, 8, 10, 20, 30, 45, 60, 120, 180, 240, 300, 360, 480, 600, 900, 1200, 1800, 2700, 3600}
	pullBuckets := []float64{1, 5, 10, 20, 30, 60, 120, 180, 240, 300, 360, 480, 600, 900, 1200, 1800, 2700, 3600}
	return podSeries{
		containersPerPod: r.histogram("kubelet_containers_per_pod_count", "Containers in a pod.", prometheus.ExponentialBuckets(1, 2, 5)),
		workerStarts:     r.histogram("kubelet_pod_worker_start_duration_seconds", "Time from the first sight of a pod until its worker has it.", nil),
		starts:           r.histogram("kubelet_pod_start_duration_seconds", "Time from the first sight of a pod until it runs.", startBuckets),
		totalStarts:      r.histogram("kubelet_pod_start_total_duration_seconds", "Time from the creation of a pod until all its containers run.", startBuckets),
		ownStarts:        r.histogram("kubelet_pod_start_sli_duration_seconds", "The total time to start a stateless pod, less pulls and init containers.", startBuckets),
		work:             r.histograms("kubelet_pod_worker_duration_seconds", "Time for which a pod had calls in flight without a pause.", nil, "operation_type"),
		sandboxRuns:      r.histograms("kubelet_run_podsandbox_duration_seconds", "Time taken to run a sandbox.", nil, "runtime_handler"),
		pulls:            r.histograms("kubelet_image_pull_duration_seconds", "Time taken to pull an image.", pullBuckets, "image_size_in_bytes"),
		sandboxes:        r.counter("kubelet_started_pods_total", "Tries to run a sandbox."),
		failedSandboxes:  r.counter("kubelet_started_pods_errors_total", "Tries to run a sandbox that failed."),
		sandboxErrors:    r.counters("kubelet_run_podsandbox_errors_total", "Tries to run a sandbox that failed.", "runtime_handler"),
		containers:       r.counters("kubelet_started_containers_total", "Tries to start a container.", "container_type"),
		failedContainers: r.counters("kubelet_started_containers_errors_total", "Tries to start a container that failed.", "container_type", "code"),
		exits:            r.counters("kubelet_terminated_containers_total", "Runs of a container that have ended.", "container_type", "exit_code", "reason"),
		rejections:       r.counters("kubelet_admission_rejections_total", "Pods that were not admitted.", "reason"),
		evictions:        r.counters("kubelet_evictions", "Pods that were evicted.", "eviction_signal"),
		preemptions:      r.counters("kubelet_preemptions", "Pods that were stopped to make room for a critical one.", "preemption_signal"),
		collectedImages:  r.counters("kubelet_image_garbage_collected_total", "Unused images that were removed.", "reason"),

		userNamespaces:       r.counter("kubelet_started_user_namespaced_pods_total", "Tries to run a sandbox in a user namespace."),
		failedUserNamespaces: r.counter("kubelet_started_user_namespaced_pods_errors_total", "Tries to run a sandbox or a container in a user namespace that failed."),
	}
}

// PodAdded implements [agent.Metrics].
func (p *podSeries) PodAdded(containers int, took time.Duration) {
	p.containersPerPod.Observe(float64(containers))
	p.workerStarts.Observe(took.Seconds())
}

// PodStarted implements [agent.Metrics].
func (p *podSeries) PodStarted(took time.Duration) { p.starts.Observe(took.Seconds()) }

// PodRunning implements [agent.Metrics].
func (p *podSeries) PodRunning(total time.Duration, own *time.Duration) {
	p.totalStarts.Observe(total.Seconds())
	if own != nil {
		p.ownStarts.Observe(own.Seconds())
	}
}

// PodWorked implements [agent.Metrics].
func (p *podSeries) PodWorked(operation string, took time.Duration) {
	p.work.WithLabelValues(operation).Observe(took.Seconds())
}

// SandboxRan implements [agent.Metrics].
func (p *podSeries) SandboxRan(pod *v1.Pod, took time.Duration, err error) {
	class := label(ptr.Deref(pod.Spec.RuntimeClassName, ""))
	p.sandboxes.Inc()
	p.sandboxRuns.WithLabelValues(class).Observe(took.Seconds())
	if hasUserNamespace(pod) {
		p.userNamespaces.Inc()
	}
	if err == nil {
		return
	}
	p.failedSandboxes.Inc()
	p.sandboxErrors.WithLabelValues(class).Inc()
	if hasUserNamespace(pod) {
		p.failedUserNamespaces.Inc()
	}
}

// ContainerStarted implements [agent.Metrics].
func (p *podSeries) ContainerStarted(pod *v1.Pod, kind, failure string) {
	p.containers.WithLabelValues(kind).Inc()
	if failure == "" {
		return
	}
	p.failedContainers.WithLabelValues(kind, label(failure)).Inc()
	if hasUserNamespace(pod) {
		p.failedUserNamespaces.Inc()
	}
}

func hasUserNamespace(pod *v1.Pod) bool { return !ptr.Deref(pod.Spec.HostUsers, true) }

// ContainerTerminated implements [agent.Metrics].
func (p *podSeries) ContainerTerminated(kind string, code int32, reason string) {
	p.exits.WithLabelValues(kind, strconv.Itoa(int(code)), label(reason)).Inc()
}

// ImagePulled implements [agent.Metrics].
func (p *podSeries) ImagePulled(size uint64, took time.Duration) {
	p.pulls.WithLabelValues(sizeClass(size)).Observe(took.Seconds())
}

// sizeClass names the range of an image's size, as the kubelet does.
func sizeClass(size uint64) string {
	if size == 0 {
		return "N/A"
	}
	lower := "0"
	for _, mebibytes := range []uint64{10, 100, 500, 1 << 10, 5 << 10, 10 << 10, 20 << 10, 30 << 10, 40 << 10, 60 << 10, 100 << 10} {
		upper := strconv.FormatUint(mebibytes, 10) + "MB"
		if mebibytes >= 1<<10 {
			upper = strconv.FormatUint(mebibytes>>10, 10) + "GB"
		}
		if size <= mebibytes<<20 {
			return lower + "-" + upper
		}
		lower = upper
	}
	return "GT" + lower
}

// ImageCollected implements [agent.Metrics].
func (p *podSeries) ImageCollected(reason string) { p.collectedImages.WithLabelValues(reason).Inc() }

// Rejected implements [agent.Metrics].
func (p *podSeries) Rejected(reason string) {
	// A pod chooses the names of its extended resources, which must not become unbounded label values.
	if name, lacks := strings.CutPrefix(reason, "OutOf"); lacks && !slices.Contains([]string{"cpu", "memory", "ephemeral-storage", "pods"}, name) {
		reason = "OutOfExtendedResources"
	}
	p.rejections.WithLabelValues(label(reason)).Inc()
}

// Evicted implements [agent.Metrics].
func (p *podSeries) Evicted(signal string) { p.evictions.WithLabelValues(signal).Inc() }

// Preempted implements [agent.Metrics].
func (p *podSeries) Preempted(resource string) { p.preemptions.WithLabelValues(label(resource)).Inc() }
