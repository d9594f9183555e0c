package podenv

import (
	"sync/atomic"

	"github.com/keelet/keelet/backend"
)

// A small spec can ask for any amount of memory: a variable may repeat another, and
// many files may show one key. So what the agent builds for a pod is counted as it grows.

// limit is a number of bytes, and what they are of.
type limit struct {
	bytes int64
	of    string
}

var (
	// Linux gives no program more than 6 MiB of these.
	containerEnvLimit = limit{8 << 20, "a container's variables, command and args"}
	podEnvLimit       = limit{64 << 20, "the variables, commands and args of all a pod's containers"}
	podObjectsLimit   = limit{128 << 20, "the ConfigMaps and Secrets that a pod refers to"}
	podFilesLimit     = limit{128 << 20, "the files of a pod's ConfigMap, Secret, downward API and projected volumes"}
)

const (
	// maxObjects bounds a pod's watches, each of which takes memory even if its object does not exist.
	maxObjects = 1024
	// wordCost is what a variable costs beside its name and value.
	wordCost = 16
	// A file in memory takes at least a page.
	memoryFileCost = 4 << 10
	diskFileCost   = 256
	// maxPath is Linux's PATH_MAX.
	maxPath = 4096
)

func (l limit) exceeded() error {
	return backend.Errorf(backend.ErrRetry, "over the limit of %d MiB for %s", l.bytes>>20, l.of)
}

// allowance is a limit that several accounts share.
type allowance struct {
	limit limit
	used  atomic.Int64
}

// account counts the bytes of one container or volume. It is not safe for concurrent use.
type account struct {
	own    limit
	shared *allowance
	used   int64
}

// charge counts bytes, also if it fails.
func (a *account) charge(bytes int) error {
	a.used += int64(bytes)
	total := a.shared.used.Add(int64(bytes))
	switch {
	case a.used > a.own.bytes:
		return a.own.exceeded()
	case total > a.shared.limit.bytes:
		return a.shared.limit.exceeded()
	}
	return nil
}

// openAccount begins the count for a new run of a container, and frees what its last run took.
func (p *Pod) openAccount(container string) *account {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.envAllowance.used.Add(-p.envCosts[container])
	delete(p.envCosts, container)
	return &account{own: containerEnvLimit, shared: &p.envAllowance}
}

// closeAccount gives the bytes back, unless they are kept for the container to run with.
func (p *Pod) closeAccount(container string, a *account, kept bool) {
	if !kept {
		p.envAllowance.used.Add(-a.used)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.envCosts[container] += a.used
}
