package hostsetup

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// tables stands in for iptables. It holds each chain's rules by "table chain".
type tables struct {
	mu     sync.Mutex
	chains map[string][]string
	calls  int
	// refused is a word that fails each command that has it.
	refused string
}

func (ts *tables) reset(refused string) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.chains, ts.refused = map[string][]string{"nat POSTROUTING": nil, "filter OUTPUT": nil, "filter INPUT": {"-j ACCEPT"}}, refused
}

func (ts *tables) count() int {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.calls
}

func (ts *tables) run(_ context.Context, args ...string) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.calls++
	chain, rule := args[1]+" "+args[3], strings.Join(args[4:], " ")
	rules, exists := ts.chains[chain]
	switch verb := args[2]; {
	case slices.Contains(args, ts.refused), exists == (verb == "-N"), verb == "-C" && !slices.Contains(rules, rule):
		return errors.New("refused")
	case verb == "-N":
		ts.chains[chain] = nil
	case verb == "-I":
		ts.chains[chain] = append([]string{rule}, rules...)
	case verb == "-A":
		ts.chains[chain] = append(rules, rule)
	}
	return nil
}

func TestChainsAreMadeOnceAndAgainAfterAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := map[string][]string{
			"nat POSTROUTING": nil, "filter OUTPUT": {"-j KUBE-FIREWALL"}, "filter INPUT": {"-j KUBE-FIREWALL", "-j ACCEPT"},
			"filter KUBE-FIREWALL": {"-d 127.0.0.0/8 ! -s 127.0.0.0/8 -m comment --comment block incoming localnet connections " +
				"-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP"},
			"mangle KUBE-IPTABLES-HINT": nil, "filter KUBE-KUBELET-CANARY": nil, "nat KUBE-KUBELET-CANARY": nil, "mangle KUBE-KUBELET-CANARY": nil,
		}
		var ts tables
		var log strings.Builder
		complete := func(when string) {
			t.Helper()
			synctest.Wait()
			if diff := cmp.Diff(want, ts.chains); diff != "" {
				t.Errorf("%s: %s", when, diff)
			}
		}
		ts.reset("")
		f := family{run: ts.run, ipv4: true, log: slog.New(slog.NewTextHandler(&log, nil))}
		go f.keep(t.Context())
		complete("at the start")
		if err := f.ensure(t.Context()); err != nil {
			t.Error(err)
		}
		complete("after a restart")

		before := ts.count()
		time.Sleep(10 * time.Minute)
		complete("at rest")
		if calls := ts.count() - before; calls != 10 {
			t.Errorf("ten minutes at rest took %d commands", calls)
		}

		ts.reset("conntrack")
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		if strings.Count(log.String(), "\n") != 1 {
			t.Errorf("a lasting failure logged:\n%s", &log)
		}
		ts.reset("")
		time.Sleep(time.Minute)
		complete("after a reset")
	})
}

func TestAHostWithoutIPTablesIsNotPolled(t *testing.T) {
	var ts tables
	ts.reset("nat")
	family{run: ts.run, log: quiet}.keep(t.Context())
	if ts.calls != 1 {
		t.Errorf("it ran %d commands", ts.calls)
	}
}
