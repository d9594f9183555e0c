package guest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/keelet/keelet/test/lab"
)

var (
	agent    = flag.String("agent", "keelet", "the agent under test: keelet or kubelet")
	debFlag  = flag.String("package", "", "keelet's Debian package, in place of one built from the checkout")
	logsFlag = flag.String("logs", "", "a directory to keep the logs in, the guest's journal too")
	patience = flag.Duration("patience", 4*time.Minute, "how long to wait for any one step")
)

// All checks share one cluster and one machine.
var (
	cluster *lab.Lab
	host    *machine
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *agent != "keelet" && *agent != "kubelet" {
		fmt.Fprintf(os.Stderr, "-agent: want keelet or kubelet, not %q; -package chooses another keelet\n", *agent)
		os.Exit(2)
	}
	opts := lab.Options{
		Tools:    []lab.Tool{lab.Agent("kubelet"), {Name: "csidriver", Module: "test", Package: "./cmd/csidriver", Fresh: true}},
		Packages: hostPackages(), Logs: *logsFlag,
		Prepare: func(ctx context.Context, checkout, dir string) error { return prepare(ctx, checkout, dir, *debFlag) },
	}
	os.Exit(lab.Main(opts, func(ctx context.Context, l *lab.Lab) (err error) {
		began := time.Now()
		cluster = l
		if host, err = boot(ctx, l); err != nil {
			return err
		}
		fmt.Println("the guest is up after", time.Since(began).Round(time.Second))
		return lab.ExitCode(m.Run())
	}))
}

// TestGuest holds every check, since their order matters: those that disturb the
// whole machine come last, and one at a time.
func TestGuest(t *testing.T) {
	install(t)
	var running sync.WaitGroup
	for name, check := range map[string]func(*testing.T){
		"Limits": checkLimits, "OOMKill": checkOOMKill, "Resize": checkResize, "HugePages": checkHugePages,
		"AppArmor": checkAppArmor, "Sysctls": checkSysctls, "Stats": checkStats,
	} {
		running.Go(func() { t.Run(name, check) })
	}
	running.Wait()
	t.Run("Eviction", checkEviction)
	t.Run("Settings", checkSettings)
	t.Run("Watchdog", checkWatchdog)
	t.Run("AgentSwap", checkAgentSwap)
	t.Run("NFS", checkNFS)
	t.Run("ISCSI", checkISCSI)
	t.Run("CSIAfterAReset", checkCSIAfterAReset)
	t.Run("HardReset", checkHardReset)
	t.Run("GracefulReboot", checkGracefulReboot)
	t.Run("OCI", checkOCI)
	t.Run("Rootless", checkRootless)
	t.Run("Topology", checkTopology)
	t.Run("Package", checkPackage)
}
