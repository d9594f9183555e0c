package sim

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	imageVolumeName  = "model"
	configVolumeName = "config"
	volumeImage      = "model:0"

	// firstPullBackOff is the least wait after a failed pull.
	firstPullBackOff = 10 * time.Second
	// refreshRetryTime is the longest that the agent waits before it repeats a failed refresh.
	refreshRetryTime = time.Minute
)

// volumeScenario says which volumes a pod has that need more than one Mount.
type volumeScenario struct {
	// pullPolicy is that of its image volume, or empty if it has none.
	pullPolicy v1.PullPolicy
	// changeEvery is how often the source of its ConfigMap volume changes, or zero if it has none.
	changeEvery time.Duration
}

func generateVolumes(d *dice) (scenario volumeScenario) {
	if d.oneIn(6) {
		scenario.pullPolicy = pick(d, v1.PullIfNotPresent, v1.PullAlways)
	}
	if d.oneIn(6) {
		scenario.changeEvery = d.span(200*time.Millisecond, 5*time.Second)
	}
	return scenario
}

func (scenario volumeScenario) addTo(pod *v1.Pod) {
	add := func(name string, source v1.VolumeSource) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
		c := &pod.Spec.Containers[0]
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	if scenario.pullPolicy != "" {
		add(imageVolumeName, v1.VolumeSource{Image: &v1.ImageVolumeSource{Reference: volumeImage, PullPolicy: scenario.pullPolicy}})
	}
	if scenario.changeEvery != 0 {
		add(configVolumeName, v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{}})
	}
}

func (scenario volumeScenario) String() string {
	return word(scenario.pullPolicy != "", "image volume with policy %s", scenario.pullPolicy) +
		word(scenario.changeEvery != 0, "ConfigMap that changes every %v", scenario.changeEvery)
}

// volumeState is the state of the volumes in a pod's [volumeScenario].
type volumeState struct {
	// sourceVersion counts the changes to the ConfigMap, and fileVersion is the one in the volume.
	sourceVersion, fileVersion int
	// changing is set once the ConfigMap has begun to change.
	changing bool
	progress volumeProgress
}

// volumeProgress is what one worker has done about the volumes. A new worker begins again.
type volumeProgress struct {
	worker *worker
	// watching is set once it has mounted the ConfigMap volume, and so is told of changes.
	watching      bool
	refreshFailed bool

	imageAbsent, imagePulled, imageMounted bool
	// pullFailedAt is zero unless its last pull failed.
	pullFailedAt time.Duration
	// retried is set if a Retry, an operator's restart or a resize has come since its last pull began. Each ends a back-off.
	retried bool
}

func (k *worker) volumeProgress() *volumeProgress {
	progress := &k.pod.volumes.progress
	if progress.worker != k {
		*progress = volumeProgress{worker: k}
	}
	return progress
}

// mountConfigVolume is the part of a Mount that writes the ConfigMap volume and watches its source.
func (w *world) mountConfigVolume(k *worker) {
	v := &k.pod.volumes
	if k.pod.scenario.volumes.changeEvery == 0 {
		return
	}
	v.fileVersion, k.volumeProgress().watching = v.sourceVersion, true
	if !v.changing {
		v.changing = true
		w.keepChangingConfigMap(k.pod)
	}
}

func (w *world) keepChangingConfigMap(p *pod) {
	w.after(p.scenario.volumes.changeEvery, func() {
		if w.period != faulty {
			return
		}
		w.log(p, "USER: changes its ConfigMap")
		p.volumes.sourceVersion++
		if progress := p.volumes.progress; progress.watching {
			progress.worker.send(lifecycle.VolumeStale{Name: configVolumeName})
		}
		w.keepChangingConfigMap(p)
	})
}

// noteVolumeInput records what a worker is about to learn of its volumes.
func (w *world) noteVolumeInput(k *worker, in lifecycle.Input, ended *call) {
	switch in := in.(type) { //nolint:gochecksumtype // Other inputs do not concern volumes.
	case lifecycle.Retry, lifecycle.Restart:
		k.volumeProgress().retried = true
	case lifecycle.Spec:
		if old := k.machine.Spec(); old != nil && !lifecycle.SameResources(old, in.Pod) {
			k.volumeProgress().retried = true
		}
	case lifecycle.Result:
		w.noteVolumeResult(ended, in)
	}
}

func (w *world) noteVolumeResult(ended *call, result lifecycle.Result) {
	progress := ended.worker.volumeProgress()
	switch ended.Action.(type) { //nolint:gochecksumtype // Other results do not concern volumes.
	case lifecycle.FindVolumeImage:
		progress.imageAbsent = backend.ClassOf(result.Err) == backend.ErrAbsent
	case lifecycle.PullVolumeImage:
		progress.imageAbsent, progress.imagePulled, progress.pullFailedAt = false, result.Err == nil, 0
		if result.Err != nil {
			progress.pullFailedAt = w.now
		}
	case lifecycle.RefreshVolume:
		if progress.refreshFailed && result.Err == nil {
			w.note(refreshRepeated)
		}
		progress.refreshFailed = result.Err != nil
	}
}

// checkVolumeCall checks a call against the image volume's pull policy, and the order of the work on volumes.
func (w *world) checkVolumeCall(c *call) {
	p, progress := c.worker.pod, c.worker.volumeProgress()
	policy := p.scenario.volumes.pullPolicy
	switch c.Action.(type) { //nolint:gochecksumtype // Other actions do not concern volumes.
	case lifecycle.PullVolumeImage:
		if policy != v1.PullAlways && !progress.imageAbsent {
			w.fail(StartOrder, "%v: %v is issued, though the image was not found to be absent", p, c)
		}
		if progress.pullFailedAt != 0 && !progress.retried {
			w.note(volumePullBackedOff)
			if waited := w.now - progress.pullFailedAt; waited < firstPullBackOff {
				w.fail(BackOffHolds, "%v: %v is issued %v after the last pull failed", p, c, waited)
			}
		}
		progress.retried = false
	case lifecycle.MountImage:
		if policy == v1.PullAlways && !progress.imagePulled {
			w.fail(StartOrder, "%v: %v is issued without the pull that its policy asks for", p, c)
		}
	case lifecycle.Create, lifecycle.Start:
		if policy != "" && !progress.imageMounted {
			w.fail(StartOrder, "%v: %v is issued without the image volume", p, c)
		}
	case lifecycle.RefreshVolume:
		if c.worker.released {
			w.fail(TeardownOrder, "%v: %v is issued after the pod has ended", p, c)
		}
	}
}

// wrongVolumes says what is wrong with the volumes of a pod that has not finished, or is "".
func (k *worker) wrongVolumes() string {
	p := k.pod
	if p.scenario.volumes.pullPolicy != "" && !k.volumeProgress().imageMounted {
		return "its image volume is not mounted"
	}
	if p.volumes.fileVersion != p.volumes.sourceVersion {
		return "its ConfigMap volume is out of date"
	}
	return ""
}
