package standalone

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
)

const (
	recordVersion = 1
	// inspectWait bounds the wait for the recorded pods' statuses, since their runtime may be away.
	inspectWait = 2 * time.Second
	// drainTime is how long a pod that is replaced may answer the connections that it has.
	drainTime = 500 * time.Millisecond
)

// recordFile holds the controller's record, in the same envelope as a pod's.
func recordFile(rootDir string) string { return filepath.Join(WorkDir(rootDir), "workloads.json") }

type envelope struct {
	Version  int             `json:"version"`
	Checksum uint32          `json:"crc32"`
	Record   json.RawMessage `json:"record"`
}

// loadRecord goes on without a damaged record, but not over one that it may be able to read later.
func (s *session) loadRecord() error {
	path := recordFile(s.config.RootDir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the record of an earlier run: %w", err)
	}
	var stored envelope
	var record workloads.Record
	err = json.Unmarshal(data, &stored)
	if stored.Version > recordVersion {
		return fmt.Errorf("%s is from a newer keelet: end its run with that one first", path)
	}
	if err == nil && stored.Checksum != crc32.ChecksumIEEE(stored.Record) {
		err = errors.New("wrong checksum")
	}
	if err == nil {
		err = json.Unmarshal(stored.Record, &record)
	}
	if err == nil {
		err = record.Validate()
	}
	if err != nil {
		s.say(fmt.Sprintf("warning: %s is damaged (%v), so the workloads are rebuilt from their pods", path, err))
		return nil
	}
	s.saved = &record
	return nil
}

// saveRecord removes a record that it cannot replace. A stale one would disown the pods that are made next.
func (s *session) saveRecord() {
	body, err := json.Marshal(s.controller.Record())
	if err == nil {
		err = replaceFile(recordFile(s.config.RootDir), fmt.Sprintf(`{"version":%d,"crc32":%d,"record":%s}`+"\n", recordVersion, crc32.ChecksumIEEE(body), body))
	}
	if err != nil && !s.unsaved {
		s.say(fmt.Sprintf("warning: cannot keep the workloads' record, so a crash may repeat a Job's pods: %v", errors.Join(err, s.removeRecord())))
	}
	s.unsaved = err != nil
}

// removeRecord also removes what is left of writes that a crash cut off.
func (s *session) removeRecord() error {
	entries, err := readDirIfPresent(WorkDir(s.config.RootDir))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), temporaryPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(WorkDir(s.config.RootDir), entry.Name())))
		}
	}
	return errors.Join(err, os.RemoveAll(recordFile(s.config.RootDir)))
}

// awaitRecorded waits until the agent has inspected the pods of an earlier run, so that the
// first list of endpoints lacks none that still serves.
func (s *session) awaitRecorded(ctx context.Context, changes <-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, inspectWait)
	defer cancel()
	for ctx.Err() == nil {
		views := s.agent.Views()
		if !slices.ContainsFunc(s.recorded, func(pod *v1.Pod) bool { return views[pod.UID].Status == nil }) {
			return
		}
		select {
		case <-changes:
		case <-ctx.Done():
		}
	}
}

// restore makes the controller, from all that an earlier run has left.
func (s *session) restore(ctx context.Context, set *workloads.Set) (err error) {
	if s.leftovers, err = s.findLeftovers(ctx, set); err != nil {
		return fmt.Errorf("cannot tell what an earlier run has left: %w", err)
	}
	earlier := workloads.Earlier{Record: s.saved, Leftovers: s.leftovers}
	for _, pod := range s.recorded {
		earlier.Pods = append(earlier.Pods, workloads.EarlierPod{
			Pod: pod, Revision: pod.Annotations[files.ContentAnnotation], File: pod.Annotations[files.FileAnnotation],
		})
	}
	config := workloads.Config{Node: s.node.Name, Seed: string(uuid.NewUUID()), Salt: s.config.RootDir}
	if s.config.DataPlane != nil {
		config.Drain = drainTime
	}
	s.controller = workloads.NewController(time.Now(), config, earlier)
	// The end of a deleted pod comes the usual way, so that it is shown before the pod is removed.
	for uid, view := range s.agent.Views() {
		if view.Status != nil && (!finished(view.Status) || view.Spec.DeletionTimestamp == nil) {
			s.controller.Observe(uid, view.Status)
		}
	}
	return nil
}

// earlierPods returns the pods that an earlier run began.
func (s *session) earlierPods() map[types.UID]bool {
	earlier := map[types.UID]bool{}
	for _, pod := range s.recorded {
		earlier[pod.UID] = true
	}
	for _, l := range s.leftovers {
		earlier[l.UID] = true
	}
	return earlier
}
