package record

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Memory is a [Store] that lasts as long as the process.
type Memory struct {
	mu      sync.Mutex
	records map[types.UID]*lifecycle.Record
}

// NewMemory returns an empty store.
func NewMemory() *Memory { return &Memory{records: map[types.UID]*lifecycle.Record{}} }

// Load implements [Store].
func (m *Memory) Load() (records []*lifecycle.Record, lost []error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, uid := range slices.Sorted(maps.Keys(m.records)) {
		records = append(records, m.records[uid])
	}
	return records, nil
}

// Save implements [Store].
func (m *Memory) Save(r *lifecycle.Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records[r.UID] = r
	return nil
}

// Erase implements [Store].
func (m *Memory) Erase(uid types.UID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.records, uid)
	return nil
}
