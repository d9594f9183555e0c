package hostsetup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// hintChain tells kube-proxy and network plugins which of iptables' two modes the host uses.
	hintChain = "KUBE-IPTABLES-HINT"
	// firewallChain keeps neighbours from the host's loopback addresses, which kube-proxy makes routable.
	firewallChain = "KUBE-FIREWALL"
	// canaryChain is missing once something has reset the tables, as a firewall's reload does.
	canaryChain = "KUBE-KUBELET-CANARY"

	checkPeriod = time.Minute
)

// KeepChains makes the kubelet's iptables chains, and makes them again whenever the
// tables have been reset, until the context ends. It leaves them in place.
func KeepChains(ctx context.Context, log *slog.Logger) {
	var wg sync.WaitGroup
	for _, program := range []string{"iptables", "ip6tables"} {
		f := family{run: command(program), ipv4: program == "iptables", log: log.With("program", program)}
		wg.Go(func() { f.keep(ctx) })
	}
	wg.Wait()
}

func command(program string) func(context.Context, ...string) error {
	return func(ctx context.Context, args ...string) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		out, err := exec.CommandContext(ctx, program, append([]string{"-w", "5"}, args...)...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, bytes.TrimSpace(out))
		}
		return nil
	}
}

// family is the tables of IPv4 or of IPv6.
type family struct {
	run  func(ctx context.Context, args ...string) error
	ipv4 bool
	log  *slog.Logger
}

func (f family) keep(ctx context.Context) {
	if err := f.run(ctx, "-t", "nat", "-S", "POSTROUTING"); err != nil && !isBusy(err) {
		// Nothing on such a host can use the chains.
		f.log.InfoContext(ctx, "the host has no iptables for this address family, so no chains are made", "error", err)
		return
	}
	var failure string
	for complete := false; ; {
		if !complete || !f.hasCanary(ctx) {
			err := f.ensure(ctx)
			complete = err == nil
			if !complete && ctx.Err() == nil && err.Error() != failure {
				failure = err.Error()
				f.log.WarnContext(ctx, "cannot make the node's iptables chains; trying again each minute", "error", err)
			}
		}
		if !wait.For(ctx, checkPeriod) {
			return
		}
	}
}

func (f family) hasCanary(ctx context.Context) bool {
	return f.run(ctx, "-t", "mangle", "-S", canaryChain) == nil
}

// isBusy recognises the exit code with which iptables gives up waiting for its lock.
func isBusy(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == 4
}

func (f family) ensure(ctx context.Context) error {
	if err := f.ensureChain(ctx, "mangle", hintChain); err != nil {
		return err
	}
	if f.ipv4 {
		if err := f.ensureFirewall(ctx); err != nil {
			return err
		}
	}
	for _, table := range []string{"filter", "nat", "mangle"} {
		if err := f.ensureChain(ctx, table, canaryChain); err != nil {
			return err
		}
	}
	return nil
}

func (f family) ensureFirewall(ctx context.Context) error {
	if err := f.ensureChain(ctx, "filter", firewallChain); err != nil {
		return err
	}
	for _, chain := range []string{"OUTPUT", "INPUT"} {
		if err := f.ensureRule(ctx, "-I", chain, "-j", firewallChain); err != nil {
			return err
		}
	}
	// kube-proxy and the kubelet look for this very rule, comment included.
	return f.ensureRule(ctx, "-A", firewallChain, "-d", "127.0.0.0/8", "!", "-s", "127.0.0.0/8",
		"-m", "comment", "--comment", "block incoming localnet connections",
		"-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP")
}

func (f family) ensureChain(ctx context.Context, table, chain string) error {
	err := f.run(ctx, "-t", table, "-N", chain)
	if err != nil && f.run(ctx, "-t", table, "-S", chain) != nil {
		return fmt.Errorf("chain %s of table %s: %w", chain, table, err)
	}
	return nil
}

func (f family) ensureRule(ctx context.Context, add, chain string, rule ...string) error {
	err := f.run(ctx, slices.Concat([]string{"-t", "filter", "-C", chain}, rule)...)
	if err != nil && !isBusy(err) {
		err = f.run(ctx, slices.Concat([]string{"-t", "filter", add, chain}, rule)...)
	}
	if err != nil {
		return fmt.Errorf("a rule of chain %s: %w", chain, err)
	}
	return nil
}
