// Package checkpoint reads and writes the four files in which a kubelet keeps its pods' devices,
// CPUs, memory and claims. They are kept current, so either agent can take over from the other at
// any moment, even after a crash.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/dump"

	"github.com/keelet/keelet/internal/base/durable"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

// Files says where they are.
type Files struct{ RootDir, DevicePluginDir string }

func (f Files) devices() string {
	return filepath.Join(f.DevicePluginDir, "kubelet_internal_checkpoint")
}
func (f Files) cpus() string   { return filepath.Join(f.RootDir, "cpu_manager_state") }
func (f Files) memory() string { return filepath.Join(f.RootDir, "memory_manager_state") }
func (f Files) claims() string { return filepath.Join(f.RootDir, "dra_manager_state") }

// Found is what the files say.
type Found struct {
	ledger.Inheritance
	// Resources are those that device plugins have served.
	Resources []v1.ResourceName
	Claims    []claims.Stored

	// Damage has an error for each file that is damaged.
	Damage []error
	// PinsLost says that the file of CPUs or of memory is, and ClaimsLost that that of claims is damaged or missing.
	PinsLost, ClaimsLost bool
}

var errChecksum = errors.New("wrong checksum")

// grants are by pod.
type grants map[types.UID]*placement.Grant

func (g grants) add(pod types.UID, a placement.Assignment) {
	g[pod] = g[pod].Overlay(placement.NewGrant([]placement.Assignment{a}))
}

// Read never fails. A file that is missing is no damage.
func (f Files) Read() Found {
	sure, guessed := grants{}, grants{}
	found := Found{Inheritance: ledger.Inheritance{Grants: sure, Guesses: guessed}}
	read := func(path string, decode func([]byte) error) (damaged bool) {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return false
		} else if err == nil {
			err = decode(text)
		}
		if err != nil {
			found.Damage = append(found.Damage, fmt.Errorf("%s: %w", path, err))
		}
		return err != nil
	}
	found.DevicesLost = read(f.devices(), func(text []byte) (err error) {
		found.Resources, err = decodeDevices(text, sure, guessed)
		return err
	})
	if _, err := os.Stat(f.devices()); errors.Is(err, fs.ErrNotExist) {
		found.DevicesMissing = true
	}
	cpusLost := read(f.cpus(), func(text []byte) (err error) {
		found.Pinned, err = decodeCPUs(text, sure)
		return err
	})
	memoryLost := read(f.memory(), func(text []byte) error { return decodeMemory(text, sure) })
	found.PinsLost = cpusLost || memoryLost
	found.ClaimsLost = read(f.claims(), func(text []byte) (err error) {
		found.Claims, err = decodeClaims(text)
		return err
	})
	// A kubelet that cannot read this one advises its operator to delete it.
	if _, err := os.Stat(f.claims()); err != nil {
		found.ClaimsLost = true
	}
	return found
}

// RemoveUnfinished removes what an agent left when it was killed during a write. It is for the next one's start.
func (f Files) RemoveUnfinished() {
	for _, path := range []string{f.devices(), f.cpus(), f.memory(), f.claims()} {
		_ = durable.RemoveUnfinished(filepath.Dir(path), filepath.Base(path)) // What stays does no harm.
	}
}

// sum is the kubelet's checksum. What it hashes includes the names of the value's Go types.
func sum[T any](value T) uint64 {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(dump.ForHash(value))) // A hash takes any write.
	return uint64(hash.Sum32())
}

// encode returns the JSON of one of this package's types, which always have one.
func encode[T any](value T) []byte {
	text, _ := json.Marshal(value)
	return text
}

// write replaces a file, which is whole after a loss of power. A kubelet exits on one that is not.
func write(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return durable.WriteFile(path, text)
}
