// Package record stores each pod's [lifecycle.Record] so that it outlives the agent.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Version is that of the format which this package writes. It reads all up to it.
const Version = 1

// ErrNewer is the error for a record that a later keelet wrote.
var ErrNewer = errors.New("written by a newer keelet")

// Store holds one record for each pod. Calls for different pods may be concurrent.
type Store interface {
	// Load returns the records that can be read, in the order of their UIDs, and an
	// error for each that cannot. Such a pod is rebuilt from the runtime and its source.
	Load() (records []*lifecycle.Record, lost []error)
	// Save replaces a record atomically, and returns once it would survive a loss
	// of power.
	Save(r *lifecycle.Record) error
	// Erase removes a record. An absent one is a success.
	Erase(uid types.UID) error
}

// envelope is the stored form. The checksum finds damage that is still valid JSON:
// what a record omits is taken not to have happened, so it must be whole.
type envelope struct {
	Version  int             `json:"version"`
	Checksum uint32          `json:"crc32"`
	Record   json.RawMessage `json:"record"`
}

// Encode returns a record's stored form.
func Encode(r *lifecycle.Record) ([]byte, error) {
	lean, pod := *r, *r.Pod
	// Most of the status can be worked out again. The conditions include the readiness gates, which cannot.
	pod.ManagedFields, pod.Status = nil, v1.PodStatus{Conditions: pod.Status.Conditions, QOSClass: pod.Status.QOSClass}
	lean.Pod = &pod
	body, err := json.Marshal(&lean)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(envelope{Version: Version, Checksum: crc32.ChecksumIEEE(body), Record: body})
	return append(data, '\n'), err
}

// Decode is the reverse of [Encode].
func Decode(data []byte) (*lifecycle.Record, error) {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return nil, err
	}
	switch {
	case e.Version > Version:
		return nil, fmt.Errorf("format %d: %w", e.Version, ErrNewer)
	case e.Version < 1:
		return nil, errors.New("no format version")
	case e.Checksum != crc32.ChecksumIEEE(e.Record):
		return nil, errors.New("wrong checksum")
	}
	var r lifecycle.Record
	if err := json.Unmarshal(e.Record, &r); err != nil {
		return nil, err
	}
	if r.UID == "" || r.Pod == nil {
		return nil, errors.New("no pod")
	}
	return &r, nil
}
