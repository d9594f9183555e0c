package kube

import (
	"bytes"
	"encoding/json"
)

// members are those of a JSON object.
type members map[string]json.RawMessage

// mergePatch returns the JSON merge patch (RFC 7386) from old to changed, with
// old's UID and resource version as its preconditions.
func mergePatch(old, changed Object) ([]byte, error) {
	before, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(changed)
	if err != nil {
		return nil, err
	}
	patch, err := difference(before, after)
	if err != nil {
		return nil, err
	}

	metadata := members{}
	if changes, ok := patch["metadata"]; ok {
		if err := json.Unmarshal(changes, &metadata); err != nil {
			return nil, err
		}
	}
	for name, value := range map[string]string{"uid": string(old.GetUID()), "resourceVersion": old.GetResourceVersion()} {
		if value != "" {
			metadata[name], _ = json.Marshal(value) // A string always encodes.
		}
	}
	if patch["metadata"], err = json.Marshal(metadata); err != nil {
		return nil, err
	}
	return json.Marshal(patch)
}

// difference takes two objects.
func difference(before, after json.RawMessage) (patch members, _ error) {
	var old members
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
		case was[0] == '{' && is[0] == '{':
			inner, err := difference(was, is)
			if err != nil {
				return nil, err
			}
			if patch[name], err = json.Marshal(inner); err != nil {
				return nil, err
			}
		}
	}
	return patch, nil
}
