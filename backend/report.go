package backend

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// NodeReporter is optional. It sets parts of the Node, and changes them while the node runs.
type NodeReporter interface {
	// ReportNode calls report as soon as it can, and again whenever something changes, until
	// the context ends. A new Node is not created before the first report, and an existing
	// one keeps the last run's until then.
	//
	// Each report replaces the last. The callback copies it and does not block. It ignores
	// a report that fails [NodeReport.Validate], and returns that error.
	//
	// ReportNode may return early: the last report stands, and the callback works until the
	// context ends. After an error it is called again.
	ReportNode(ctx context.Context, report func(NodeReport) error) error
}

// NodeReport is all that a backend has to say of its Node. What it leaves out, and an earlier
// report had, is removed or returns to the node's configured value. What others have put on
// the Node is left alone.
//
// A part that the API server refuses is left out, with a log line and a Warning event that
// name it, and is tried again later. The other parts are written.
type NodeReport struct {
	// ProviderID can be set once. A Node keeps the one that it has, whatever is reported later.
	ProviderID string
	// Labels are laid over the configured ones. A node's own identity may set only a few under
	// kubernetes.io and k8s.io.
	Labels      map[string]string
	Annotations map[string]string
	// Capacity is laid over the configured one. Pods that run already stay if it shrinks.
	Capacity v1.ResourceList
	// Allocatable lowers, for resources in Capacity, how much pods may request.
	Allocatable v1.ResourceList
	// Addresses, if there are any, replace the configured ones. Pods' host IPs follow.
	Addresses []v1.NodeAddress
	// Conditions need a Type and a Status. keelet sets their times. Ready and the three
	// pressure conditions are keelet's too, so there a report can only add a problem.
	Conditions []v1.NodeCondition
}

// Validate names everything in the report that no Node can have.
func (r NodeReport) Validate() error {
	var errs []error
	note := func(field, value string, causes ...string) {
		for _, cause := range causes {
			errs = append(errs, fmt.Errorf("%s: %q: %s", field, value, cause))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		note("Labels", key, content.IsLabelKey(key)...)
		note("Labels["+key+"]", r.Labels[key], content.IsLabelValue(r.Labels[key])...)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Annotations)) {
		note("Annotations", key, content.IsLabelKey(strings.ToLower(key))...)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Capacity)) {
		note("Capacity", string(name), content.IsLabelKey(string(name))...)
		if amount := r.Capacity[name]; amount.Sign() < 0 {
			note("Capacity", string(name), "must not be negative")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Allocatable)) {
		capacity, reported := r.Capacity[name]
		if amount := r.Allocatable[name]; !reported || amount.Sign() < 0 || amount.Cmp(capacity) > 0 {
			note("Allocatable", string(name), "must be in Capacity too, and from zero to the amount there")
		}
	}
	for i, address := range r.Addresses {
		note("Addresses", address.Address, whyInvalidAddress(address)...)
		if slices.Contains(r.Addresses[:i], address) {
			note("Addresses", address.Address, "is repeated")
		}
	}
	for i, c := range r.Conditions {
		note("Conditions", string(c.Type), content.IsLabelKey(string(c.Type))...)
		if c.Status != v1.ConditionTrue && c.Status != v1.ConditionFalse && c.Status != v1.ConditionUnknown {
			note("Conditions", string(c.Type), "want the status True, False or Unknown")
		}
		if slices.ContainsFunc(r.Conditions[:i], func(earlier v1.NodeCondition) bool { return earlier.Type == c.Type }) {
			note("Conditions", string(c.Type), "is repeated")
		}
	}
	return errors.Join(errs...)
}

func whyInvalidAddress(address v1.NodeAddress) []string {
	switch address.Type {
	case v1.NodeInternalIP, v1.NodeExternalIP:
		if ip, err := netip.ParseAddr(address.Address); err != nil || ip.IsUnspecified() || ip.Zone() != "" {
			return []string{"is no IP address of a node"}
		}
	case v1.NodeHostName, v1.NodeInternalDNS, v1.NodeExternalDNS:
		if address.Address == "" {
			return []string{"must not be empty"}
		}
	default:
		return []string{"want the type InternalIP, ExternalIP, Hostname, InternalDNS or ExternalDNS"}
	}
	return nil
}
