package nodereport

import (
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
)

// RetryAfter is how long a value that the server has refused is left out.
const RetryAfter = 5 * time.Minute

// stage says which changes the next write has.
type stage int

const (
	allChanges stage = iota
	// withoutMetadata comes before withoutChanges so that a new Node, whose label is refused,
	// still has the reported capacity from the start.
	withoutMetadata
	withoutChanges
	oneChange
)

// Tracker follows a backend's reports, and what the API server makes of them. The zero value is
// that of a backend which reports nothing. In its methods, stored is the server's Node or nil.
type Tracker struct {
	reported Fields
	awaiting bool
	refused  map[Field]refusal

	stage stage
	// suspects are the changes of a refused write that have not been tried alone.
	suspects []Field
}

type refusal struct {
	// value is nil if the field's removal was refused.
	value *value
	at    time.Time
}

// Await says that a report is to come. Until then the Node keeps what it has of the last one.
func (t *Tracker) Await() { t.awaiting = true }

// Awaiting reports whether the first report is still to come.
func (t *Tracker) Awaiting() bool { return t.awaiting }

// Report takes a new report, and says whether it differs from the last.
func (t *Tracker) Report(fields Fields) (changed bool) {
	changed = t.awaiting || !fields.Equal(t.reported)
	t.reported, t.awaiting = fields, false
	return changed
}

// Review comes before each write. It has old refusals tried again. If the Node has another provider
// ID than the reported one, which no write can change, it returns that one once in each RetryAfter.
func (t *Tracker) Review(stored *v1.Node, now time.Time) (refusedProviderID string) {
	maps.DeleteFunc(t.refused, func(field Field, r refusal) bool {
		return now.Sub(r.at) >= RetryAfter || !sameValue(r.value, t.reported[field])
	})
	field, id := Field{kind: providerID}, t.reported.ProviderID()
	if _, known := t.refused[field]; known || id == "" || !hasProviderID(stored) || stored.Spec.ProviderID == id {
		return ""
	}
	t.refuse(field, t.reported, now)
	return id
}

func hasProviderID(stored *v1.Node) bool { return stored != nil && stored.Spec.ProviderID != "" }

// Expected returns the fields that the Node should end up with.
func (t *Tracker) Expected(stored *v1.Node) Fields {
	if t.awaiting {
		return recall(stored)
	}
	if len(t.reported)+len(t.refused) == 0 {
		return nil
	}
	expected := Fields{}
	maps.Copy(expected, t.reported)
	for field, r := range t.refused {
		if sameValue(r.value, t.reported[field]) {
			expected.take(field, recall(stored))
		}
	}
	if hasProviderID(stored) {
		delete(expected, Field{kind: providerID})
	}
	return expected
}

// Next returns the fields for the next write.
func (t *Tracker) Next(stored *v1.Node) Fields {
	expected := t.Expected(stored)
	if t.stage == allChanges {
		return expected
	}
	next := recall(stored)
	for _, field := range differences(expected, next) {
		isMetadata := field.kind == label || field.kind == annotation
		if t.stage == withoutMetadata && !isMetadata || t.stage == oneChange && field == t.suspects[0] {
			next.take(field, expected)
		}
	}
	return next
}

// Accepted says that the Node has what Next returned. It reports whether another write is due.
func (t *Tracker) Accepted() (more bool) {
	switch t.stage {
	case allChanges:
		return false
	case withoutMetadata, withoutChanges:
		t.stage = oneChange
	case oneChange:
		t.nextSuspect()
	}
	return true
}

// Refused says that the server has turned down a write of sent, which Next returned. It reports
// whether the report may be the cause, in which case another write is due. The culprit is nil until
// it has been found.
func (t *Tracker) Refused(sent Fields, stored *v1.Node, now time.Time) (culprit *Field, more bool) {
	switch t.stage {
	case allChanges:
		if t.suspects = differences(sent, recall(stored)); len(t.suspects) > 0 {
			t.stage = withoutMetadata
		}
	case withoutMetadata:
		t.stage = withoutChanges
	case withoutChanges:
		t.stage, t.suspects = allChanges, nil
	case oneChange:
		field := t.suspects[0]
		t.nextSuspect()
		if sameValue(sent[field], recall(stored)[field]) {
			return nil, false // The write had no change of the backend's.
		}
		t.refuse(field, sent, now)
		return &field, true
	}
	return nil, t.stage != allChanges
}

func (t *Tracker) nextSuspect() {
	if t.suspects = t.suspects[1:]; len(t.suspects) == 0 {
		t.stage = allChanges
	}
}

func (t *Tracker) refuse(field Field, sent Fields, now time.Time) {
	if t.refused == nil {
		t.refused = map[Field]refusal{}
	}
	t.refused[field] = refusal{sent[field], now}
}
