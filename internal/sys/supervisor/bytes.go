package supervisor

import "encoding/json"

// ByteString and ByteStrings keep every byte in JSON, where a plain string loses
// those that are not UTF-8.
type (
	ByteString  []byte
	ByteStrings []string
)

func (s ByteStrings) MarshalJSON() ([]byte, error) {
	all := make([]ByteString, len(s))
	for i := range s {
		all[i] = ByteString(s[i])
	}
	return json.Marshal(all)
}

func (s *ByteStrings) UnmarshalJSON(data []byte) error {
	var all []ByteString
	err := json.Unmarshal(data, &all)
	for _, one := range all {
		*s = append(*s, string(one))
	}
	return err
}
