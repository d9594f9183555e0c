package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/sys/hostsetup"
	"github.com/keelet/keelet/internal/sys/machine"
)

// checkHost fails if the settings ask for a host that this one is not. It changes nothing.
func checkHost(cfg *config.Config) error {
	kernel := hostsetup.Kernel{Root: "/"}
	var errs []error
	if cfg.FailCgroupV1 {
		errs = append(errs, kernel.CheckCgroupV2())
	}
	if cfg.FailSwapOn && (machine.Machine{Root: os.DirFS("/")}).SwapIsOn() {
		errs = append(errs, errors.New("swap is on, and failSwapOn is true: turn swap off, or set failSwapOn to false"))
	}
	if cfg.ProtectKernelDefaults {
		errs = append(errs, kernel.CheckSysctls())
	}
	return errors.Join(errs...)
}

// holdLockFile takes --lock-file, if there is one. With --exit-on-lock-contention it
// calls exit once another process asks for the lock.
func holdLockFile(ctx context.Context, cfg *config.Config, exit func(), log *slog.Logger) (release func(), _ error) {
	if cfg.LockFile == "" {
		return func() {}, nil
	}
	file, err := hostsetup.Lock(ctx, cfg.LockFile, log)
	if err != nil {
		return nil, fmt.Errorf("--lock-file: %w", err)
	}
	if cfg.ExitOnLockContention {
		err := hostsetup.OnContention(ctx, cfg.LockFile, func() {
			log.Info("another process has opened the lock file; stopping", "path", cfg.LockFile)
			exit()
		})
		if err != nil {
			return nil, errors.Join(fmt.Errorf("--exit-on-lock-contention: %w", err), file.Close())
		}
	}
	return func() { file.Close() }, nil
}

// setUpHost makes the changes to the whole machine, and keeps the chains until the
// context ends. Like the kubelet it waits for the runtime first, so a machine that has
// none, and so is no node, is left as it is.
func setUpHost(ctx context.Context, cfg *config.Config, runtime nodeRuntime, log *slog.Logger) error {
	for _, err := runtime.CgroupDriver(ctx); err != nil; _, err = runtime.CgroupDriver(ctx) {
		if !wait.For(ctx, 250*time.Millisecond) {
			return nil
		}
	}
	if !cfg.ProtectKernelDefaults {
		err := hostsetup.Kernel{Root: "/"}.SetSysctls(log)
		if err != nil && !cfg.FeatureGates.Enabled(config.KubeletInUserNamespace) {
			return err
		} else if err != nil {
			log.Warn("the node runs without some of the kubelet's sysctls", "error", err)
		}
	}
	if cfg.MakeIPTablesUtilChains {
		hostsetup.KeepChains(ctx, log)
	}
	return nil
}
