//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
)

func TestOnlyKillsForTheWholeMachineAreSystemOOMs(t *testing.T) {
	dir := t.TempDir()
	check(t, errors.Join(os.Mkdir(dir+"/dev", 0o755), syscall.Mkfifo(dir+"/dev/kmsg", 0o600)))
	kernel, err := os.OpenFile(dir+"/dev/kmsg", os.O_RDWR, 0)
	check(t, err)
	defer kernel.Close()
	const begin, sizes = "sh invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0", " total-vm:9kB, anon-rss:1kB"
	for i, message := range []string{
		begin, "Memory cgroup out of memory: Killed process 1 (limited)" + sizes,
		begin, "Task in /pod/a killed as a result of limit of /pod", "Killed process 2 (old kernel)" + sizes,
		begin, "[  9]  0  9 1 1 1 0 0 Killed process 3 (", "Out of memory: Killed process 4 (a (b) c)" + sizes,
		"Out of memory: Killed process 5 (its group)" + sizes,
		begin, "Out of memory: Kill process 6 (old) score 9 or sacrifice child", "Killed process 6 (old)" + sizes,
		begin, "Out of memory (oom_kill_allocating_task): Killed process 7 (last)" + sizes,
	} {
		_, err := fmt.Fprintf(kernel, "3,%d,100,-;%s\n", i, message)
		check(t, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var kills []string
	err = (&Backend{machine: &machine{root: dir}}).WatchSystemOOMs(ctx, func(process string, pid int) {
		if kills = append(kills, fmt.Sprint(pid, " ", process)); pid == 7 {
			cancel()
		}
	})
	equal(t, "kills", kills, []string{"4 a (b) c", "6 old", "7 last"})
	equal(t, "cancelled", errors.Is(err, context.Canceled), true)
}

func TestWithoutNotificationsMemoryIsWatchedByTheTimeThatItTakesToFill(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, r *rig) {
		for room, want := range map[uint64]time.Duration{1: minMemoryWatch, 2 << 30: 2 * time.Second, 0: time.Minute} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			began := time.Now()
			err := r.AwaitMemoryGrowth(ctx, backend.MemoryHeadroom{Node: room})
			cancel()
			equal(t, "the wait", time.Since(began), want)
			equal(t, "it may have grown", err == nil, room > 0)
		}
	})
}
