package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
)

// The node's root directory, its logs and its runtime each have a disk of this size, in memory.
const diskSize = "128m"

// mountDisks adds to the runtime's disk, which the lab has made.
func (r *run) mountDisks() error {
	for _, dir := range []string{r.node.RootDir, r.node.LogDir} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+diskSize)); err != nil {
			return err
		}
	}
	return nil
}

// fillDisks fills one of the disks for a while, or all, as on a node that has only one.
func (r *run) fillDisks(ctx context.Context, rng *rand.Rand) (err error) {
	n := r.node
	dirs, _ := pick(rng, [][]string{{n.RootDir}, {n.LogDir}, {n.RuntimeDir}, {n.RootDir, n.LogDir, n.RuntimeDir}, {n.RootDir, n.LogDir, n.RuntimeDir}})
	r.say("    %s", dirs)
	r.diskFull = true
	defer func() { r.diskFull = false }()
	for _, dir := range dirs {
		ballast := filepath.Join(dir, ".ballast")
		defer func() { err = errors.Join(err, os.Remove(ballast)) }()
		if err := fill(ballast); err != nil {
			return err
		}
	}
	return r.meanwhile(ctx, rng)
}

func fill(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("the disk is not full: %w", err)
	}
	return nil
}
