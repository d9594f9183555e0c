package volumes

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// FlexDriver is what a Flex driver says of itself.
type FlexDriver struct {
	Attaches, Measures bool
	// AllowsGroup and AllowsRelabel say that the files may be given to an fsGroup, and an SELinux label.
	AllowsGroup, AllowsRelabel bool
}

// flexState is asked for anew by each volume, so a driver may be installed or replaced at any time.
type flexState struct {
	// driver is nil until it has answered.
	driver *FlexDriver
	task   task
}

// checkFlex refuses what no Flex driver can do, and a name that is not safe in a path.
func checkFlex(r *Request) error {
	switch {
	case r.Block:
		return errors.New("a Flex volume cannot have volumeMode Block")
	case len(MountOptions(r.Spec)) > 0:
		return errors.New("a Flex volume cannot have mountOptions")
	case strings.HasPrefix(r.Driver, "kubernetes.io/"):
		return fmt.Errorf("the Flex driver %q has a name that is kept for the kubelet's own kinds of volume", r.Driver)
	case strings.ContainsAny(r.Driver, "~\x00") || slices.ContainsFunc(strings.Split(r.Driver, "/"), func(part string) bool { return strings.Trim(part, ".") == "" }):
		return fmt.Errorf("%q cannot be the name of a Flex driver", r.Driver)
	}
	return nil
}

func flexNameInNode(id ID) v1.UniqueVolumeName {
	return v1.UniqueVolumeName(id.Driver + "/" + id.Handle)
}

// isPerPod reports whether a volume's publications share nothing but a name, so that their calls need not wait for each other.
func (v *volume) isPerPod() bool { return v.flex.driver != nil && !v.flex.driver.Attaches }

func (v *volume) flexCapabilities() Driver {
	if d := v.flex.driver; d != nil {
		return Driver{Stages: d.Attaches, Measures: d.Measures, NoRelabel: !d.AllowsRelabel}
	}
	return Driver{}
}

func (m *Machine) flexPolicy(v *volume) *storagev1.CSIDriverSpec {
	d := v.flex.driver
	if d == nil {
		// A volume that an earlier agent had in use must not leave that list meanwhile.
		d = &FlexDriver{Attaches: v.attachment.inUse || slices.Contains(m.node.inherited, v.attachment.name)}
	}
	group := storagev1.NoneFSGroupPolicy
	if d.AllowsGroup {
		group = storagev1.FileFSGroupPolicy
	}
	return &storagev1.CSIDriverSpec{AttachRequired: &d.Attaches, FSGroupPolicy: &group}
}

// awaitFlexDriver asks the driver what it can do.
func (m *Machine) awaitFlexDriver(v *volume) wait {
	f := &v.flex
	switch {
	case f.driver != nil && f.driver.Attaches && m.config.NoController:
		return wait{to: "be attached", detail: "a Flex driver that attaches needs enableControllerAttachDetach", quiet: shortWait}
	case f.driver != nil:
		return wait{}
	case m.awaitTurn(&f.task):
		m.call(&f.task, InitFlex{v.Driver}, func(r Result) { f.driver = r.Flex })
	}
	return waitFor("reach its driver", &f.task)
}

// flexContext returns the pod's facts, under the names that Flex drivers know.
func flexContext(pod *v1.Pod) map[string]string {
	facts := map[string]string{
		"kubernetes.io/pod.name": pod.Name, FlexNamespace: pod.Namespace, "kubernetes.io/pod.uid": string(pod.UID),
		"kubernetes.io/serviceAccount.name": pod.Spec.ServiceAccountName,
	}
	if group := fsGroup(pod); group != nil {
		facts["kubernetes.io/mounterArgs.FsGroup"] = fmt.Sprint(*group)
	}
	return facts
}

// FlexNamespace is the key of the pod's namespace in the context of a Flex volume's [Publish].
const FlexNamespace = "kubernetes.io/pod.namespace"
