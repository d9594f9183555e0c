package host

import "encoding/json"

// byteString and byteStrings keep every byte in JSON, where a plain string loses
// those that are not UTF-8.
type (
	byteString  []byte
	byteStrings []string
)

func (s byteStrings) MarshalJSON() ([]byte, error) {
	all := make([]byteString, len(s))
	for i := range s {
		all[i] = byteString(s[i])
	}
	return json.Marshal(all)
}

func (s *byteStrings) UnmarshalJSON(data []byte) error {
	var all []byteString
	err := json.Unmarshal(data, &all)
	for _, one := range all {
		*s = append(*s, string(one))
	}
	return err
}
