package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
)

// Amount is a quantity such as "100Mi", or a share such as "10%".
type Amount struct{ eviction.Amount }

// UnmarshalJSON reads either form.
func (a *Amount) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	if number, ok := strings.CutSuffix(text, "%"); ok {
		percent, err := strconv.ParseFloat(number, 64)
		if err != nil || !(percent >= 0 && percent <= 100) {
			return errors.New("not a percentage")
		}
		a.Amount = eviction.Amount{Percent: percent}
		return nil
	}
	parsed, err := resource.ParseQuantity(text)
	if err != nil || parsed.Sign() < 0 {
		return errors.New("not a quantity")
	}
	a.Amount = eviction.Amount{Quantity: quantity.Value(&parsed)}
	return nil
}

// MarshalJSON writes what UnmarshalJSON reads.
func (a Amount) MarshalJSON() ([]byte, error) {
	if a.Percent > 0 {
		return json.Marshal(fmt.Sprintf("%g%%", a.Percent))
	}
	return json.Marshal(resource.NewQuantity(a.Quantity, resource.BinarySI))
}

// Amounts holds an amount for each signal that has one.
type Amounts map[eviction.Signal]Amount

// ShutdownStage is an entry of shutdownGracePeriodByPodPriority.
type ShutdownStage struct {
	Priority int32 `json:"priority"`
	Seconds  int32 `json:"shutdownGracePeriodSeconds"`
}

// signals lists those that keelet measures, in a fixed order.
func signals() []eviction.Signal {
	return []eviction.Signal{
		eviction.MemoryAvailable, eviction.PodMemoryAvailable, eviction.NodeFSAvailable, eviction.NodeFSInodesFree,
		eviction.ImageFSAvailable, eviction.ImageFSInodesFree, eviction.PIDAvailable,
	}
}

// onContainerFS reports whether a signal is one that is accepted but has no thresholds of their own.
func onContainerFS(signal eviction.Signal) bool {
	return signal == eviction.ContainerFSAvailable || signal == eviction.ContainerFSInodesFree
}

// Protection returns the settings of eviction, image collection and shutdown.
func (c *Config) Protection() ledger.Protection {
	p := ledger.Protection{ReportOOMs: true}
	p.Policy = eviction.Policy{
		MaxPodGrace:          time.Duration(c.EvictionMaxPodGracePeriod) * time.Second,
		Transition:           c.EvictionPressureTransitionPeriod.Duration,
		StorageLimits:        c.LocalStorageCapacityIsolation,
		IgnoreAllocatable:    c.AllocatableIgnoresEviction || !slices.Contains(c.EnforceNodeAllocatable, "pods"),
		CountHugePagesAsFree: !c.FeatureGates.Enabled(HugepageAwareEviction),
		WatchMemory:          c.KernelMemcgNotification,
		Images: eviction.ImagePolicy{
			HighPercent: int(c.ImageGCHighThresholdPercent), LowPercent: int(c.ImageGCLowThresholdPercent),
			MinAge: c.ImageMinimumGCAge.Duration, MaxAge: c.ImageMaximumGCAge.Duration,
		},
	}
	if p.MaxPodGrace < 0 {
		p.MaxPodGrace = 24 * time.Hour // Negative means no limit, and a day is longer than any grace period in use.
	}
	for _, signal := range signals() {
		threshold := eviction.Threshold{Signal: signal, MinReclaim: c.EvictionMinimumReclaim[signal].Amount}
		if hard, ok := c.EvictionHard[signal]; ok {
			threshold.Least = hard.Amount
			p.Thresholds = append(p.Thresholds, threshold)
		}
		if soft, ok := c.EvictionSoft[signal]; ok {
			threshold.Least, threshold.Soft, threshold.Grace = soft.Amount, true, c.EvictionSoftGracePeriod[signal].Duration
			p.Thresholds = append(p.Thresholds, threshold)
		}
	}

	for _, stage := range c.ShutdownGracePeriodByPodPriority {
		p.Shutdown = append(p.Shutdown, ledger.ShutdownStage{Priority: stage.Priority, Grace: time.Duration(stage.Seconds) * time.Second})
	}
	slices.SortFunc(p.Shutdown, func(a, b ledger.ShutdownStage) int { return cmp.Compare(a.Priority, b.Priority) })
	if total, critical := c.ShutdownGracePeriod.Duration, c.ShutdownGracePeriodCriticalPods.Duration; total > 0 {
		p.Shutdown = []ledger.ShutdownStage{{Grace: total - critical}, {Priority: ledger.CriticalPriority, Grace: critical}}
	}
	return p
}

// VolumeStatsPeriod returns volumeStatsAggPeriod, or a negative time if volumes are left
// out of the stats. As with the kubelet, a flag of zero does that too.
func (c *Config) VolumeStatsPeriod() time.Duration {
	return cmp.Or(c.VolumeStatsAggPeriod.Duration, -1)
}

func (l *loader) validateSignals(field any, given []eviction.Signal) {
	var ignored []string
	for _, signal := range given {
		if onContainerFS(signal) {
			ignored = append(ignored, string(signal))
		} else {
			l.require(slices.Contains(signals(), signal), field, "unknown signal %q", signal)
		}
	}
	l.ignore(field, ignored, "as with the kubelet, containerfs has the thresholds of nodefs or of imagefs")
}

func (l *loader) validateProtection() {
	c := &l.config
	for _, amounts := range []*Amounts{&c.EvictionHard, &c.EvictionSoft, &c.EvictionMinimumReclaim} {
		l.validateSignals(amounts, slices.Sorted(maps.Keys(*amounts)))
	}
	l.validateSignals(&c.EvictionSoftGracePeriod, slices.Sorted(maps.Keys(c.EvictionSoftGracePeriod)))
	for _, signal := range slices.Sorted(maps.Keys(c.EvictionSoft)) {
		grace, ok := c.EvictionSoftGracePeriod[signal]
		l.require(ok && grace.Duration >= 0, &c.EvictionSoft, "%q needs a period in evictionSoftGracePeriod", signal)
	}
	l.between(&c.ImageGCHighThresholdPercent, 0, 100)
	l.between(&c.ImageGCLowThresholdPercent, 0, 100)
	l.require(c.ImageGCLowThresholdPercent < c.ImageGCHighThresholdPercent, &c.ImageGCHighThresholdPercent,
		"want more than imageGCLowThresholdPercent (%d), not %d", c.ImageGCLowThresholdPercent, c.ImageGCHighThresholdPercent)
	l.require(c.ImageMaximumGCAge.Duration <= 0 || c.ImageMaximumGCAge.Duration > c.ImageMinimumGCAge.Duration, &c.ImageMaximumGCAge,
		"want more than imageMinimumGCAge (%v)", c.ImageMinimumGCAge.Duration)
	l.require(c.ShutdownGracePeriodCriticalPods.Duration <= c.ShutdownGracePeriod.Duration, &c.ShutdownGracePeriodCriticalPods,
		"want at most shutdownGracePeriod (%v), of which it is a part", c.ShutdownGracePeriod.Duration)
	l.require(len(c.ShutdownGracePeriodByPodPriority) == 0 || c.ShutdownGracePeriod.Duration == 0, &c.ShutdownGracePeriodByPodPriority,
		"cannot be given with shutdownGracePeriod")
	for _, stage := range c.ShutdownGracePeriodByPodPriority {
		l.require(stage.Seconds >= 0, &c.ShutdownGracePeriodByPodPriority, "the period of priority %d is negative", stage.Priority)
	}
}
