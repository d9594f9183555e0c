//go:build linux

package service

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/keelet/keelet/internal/backends/oci/tasks"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/podnet"
)

// leftoverTimeout bounds the removal of one object that has no record.
const leftoverTimeout = 10 * time.Second

// load finds the objects of earlier agents, and removes those that were half made or half removed.
func (s *Service) load() error {
	for _, step := range []struct {
		kind string
		load func(id string) error
	}{{sandboxesDir, s.loadSandbox}, {containersDir, s.loadContainer}} {
		ids, err := s.idsOf(step.kind)
		if err != nil {
			return err
		}
		for _, id := range ids {
			if err := step.load(id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Service) loadSandbox(id string) error {
	d := s.dirsOf(sandboxesDir, id)
	record, err := readRecord[sandboxRecord](d)
	if err != nil {
		return err
	}
	if record == nil {
		// Its record may have been lost with the power, and its address not.
		ctx, cancel := context.WithTimeout(s.lifetime, leftoverTimeout)
		defer cancel()
		if err = s.config.Network.Detach(ctx, podnet.Pod{ID: id}); err == nil {
			err = d.remove()
		}
		s.reportLeftover(d, err)
		return nil
	}
	box := &sandbox{sandboxRecord: *record, dirs: d}
	box.addresses, err = jsonfile.Read[[]netip.Addr](filepath.Join(d.memory, readyFile))
	box.ready = err == nil
	if box.Pause != nil {
		if box.pause, err = s.follow(box.common, *box.Pause, s.onPauseChange(id)); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[id], s.names[box.name()] = box, true
	return nil
}

func (s *Service) loadContainer(id string) error {
	d := s.dirsOf(containersDir, id)
	record, err := readRecord[containerRecord](d)
	if err != nil {
		return err
	}
	if record == nil {
		s.reportLeftover(d, s.removeContainerFiles(d))
		return nil
	}
	c := &container{containerRecord: *record, dirs: d}
	if c.process, err = s.follow(c.common, c.Task, func(tasks.Status) { s.announceContainer(id) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sandboxes[c.Sandbox] == nil && c.process.Status().Exit != nil {
		s.reportLeftover(d, s.removeContainerFiles(d))
		return nil
	}
	s.containers[id], s.names[c.name()] = c, true
	return nil
}

func (s *Service) follow(of common, task tasks.Task, onChange func(tasks.Status)) (*tasks.Process, error) {
	if _, err := os.Lstat(task.Bundle); errors.Is(err, os.ErrNotExist) {
		return tasks.Lost(task, of.Boot == s.boot), nil
	}
	return s.launcher.Follow(s.lifetime, task, onChange)
}

func (s *Service) reportLeftover(d dirs, err error) {
	if err != nil {
		s.config.Log.Warn("cannot remove what an earlier agent left half done; the next will try again", "dir", d.disk, "error", err)
	}
}

// Running counts the containers in a service's directory that run. It changes nothing.
func Running(dir string) int {
	ids, _ := os.ReadDir(filepath.Join(dir, containersDir)) // There is none if no service was ever opened.
	running := 0
	for _, id := range ids {
		record, err := jsonfile.Read[containerRecord](filepath.Join(dir, containersDir, id.Name(), recordFile))
		if err == nil && record.Boot == bootID() && record.Task.ReadStatus().IsAlive() {
			running++
		}
	}
	return running
}
