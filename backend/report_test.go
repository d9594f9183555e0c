package backend_test

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
)

func TestAnInvalidReportIsNamed(t *testing.T) {
	cpus := func(amount string) v1.ResourceList { return v1.ResourceList{"cpu": resource.MustParse(amount)} }
	host, quota := v1.NodeAddress{Type: v1.NodeHostName, Address: "one"}, v1.NodeCondition{Type: "Quota", Status: "True"}
	for want, report := range map[string]backend.NodeReport{
		`Labels: "a b"`:                    {Labels: map[string]string{"a b": ""}},
		`Labels[rack]: "a b"`:              {Labels: map[string]string{"rack": "a b"}},
		`Annotations: "a/b/c"`:             {Annotations: map[string]string{"a/b/c": ""}},
		`Capacity: "a b"`:                  {Capacity: v1.ResourceList{"a b": {}}},
		`Capacity: "cpu": must not be neg`: {Capacity: cpus("-1")},
		`Allocatable: "cpu": must be in`:   {Allocatable: cpus("0")},
		`from zero to the amount`:          {Capacity: cpus("1"), Allocatable: cpus("2")},
		`"one": is no IP address`:          {Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "one"}}},
		`"one": want the type`:             {Addresses: []v1.NodeAddress{{Address: "one"}}},
		`Addresses: "one": is repeated`:    {Addresses: []v1.NodeAddress{host, host}},
		`Conditions: ""`:                   {Conditions: []v1.NodeCondition{{Status: "True"}}},
		`"Quota": want the status`:         {Conditions: []v1.NodeCondition{{Type: "Quota"}}},
		`Conditions: "Quota": is repeated`: {Conditions: []v1.NodeCondition{quota, quota}},
	} {
		if err := report.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAFullEventQueueDropsAndDoesNotBlock(t *testing.T) {
	var q backend.EventQueue
	q.Raise(backend.Event{Reason: "First"})
	for range 1000 {
		q.Raise(backend.Event{Reason: "Later"})
	}
	if queued, first := len(q.Events()), <-q.Events(); queued != 512 || first.Reason != "First" {
		t.Errorf("%d are queued, beginning with %+v", queued, first)
	}
}
