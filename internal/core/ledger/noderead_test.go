package ledger_test

import (
	"slices"
	"testing"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
)

func TestAPodIsRejectedOnlyOnAFreshNode(t *testing.T) {
	settings := config(podspec.SourceAPI)
	settings.RereadsNode = true
	l, _ := ledger.New(settings, nil)
	l.SetNode(node())
	l.Listed("", nil)
	step := func(orders []ledger.Order, decisions string, reads bool) {
		t.Helper()
		expect(t, orders, decisions)
		if got := slices.ContainsFunc(orders, func(o ledger.Order) bool { return o == ledger.ReadNode{} }); got != reads {
			t.Errorf("with %q, a read of the Node: %t", decisions, got)
		}
	}
	step(l.Put(podspec.SourceAPI, pod(t, "early", "nodeSelector: {disk: fast}")), "early held", true)
	step(l.Put(podspec.SourceAPI, pod(t, "misfit", "{nodeSelector: {disk: slow}, "+cpu("2")+"}")), "misfit held", false)
	step(l.Put(podspec.SourceAPI, pod(t, "plain", cpu("2"))), "plain admitted", false)

	labelled := node()
	labelled.Labels["disk"] = "fast"
	step(l.SetNode(labelled), "early admitted", false)
	step(l.NodeRead(), "", true)
	step(l.NodeRead(), "misfit rejected OutOfcpu", false) // By now it has two problems.
}
