package kube

import (
	"bytes"
	"encoding/json"
)

// mergePatch returns the JSON merge patch (RFC 7386) from old to changed, with
// old's UID and resource version as its preconditions.
func mergePatch(old, changed Object) ([]byte, error) {
	// A field that only the second has is always sent, so the preconditions are put there alone.
	uid, version := old.GetUID(), old.GetResourceVersion()
	old, changed = old.DeepCopyObject().(Object), changed.DeepCopyObject().(Object)
	old.SetUID("")
	old.SetResourceVersion("")
	changed.SetUID(uid)
	changed.SetResourceVersion(version)

	before, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(changed)
	if err != nil {
		return nil, err
	}
	return difference(before, after)
}

func difference(before, after json.RawMessage) (json.RawMessage, error) {
	if !bytes.HasPrefix(before, []byte("{")) || !bytes.HasPrefix(after, []byte("{")) {
		return after, nil
	}
	var old, patch map[string]json.RawMessage
	if err := json.Unmarshal(before, &old); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(after, &patch); err != nil {
		return nil, err
	}
	for name, was := range old {
		is, ok := patch[name]
		switch {
		case !ok:
			patch[name] = json.RawMessage("null")
		case bytes.Equal(was, is):
			delete(patch, name)
		default:
			var err error
			if patch[name], err = difference(was, is); err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(patch)
}
