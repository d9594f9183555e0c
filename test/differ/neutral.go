package differ

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// arbitrary lists the texts that differ between any two runs, with what stands for each.
var arbitrary = []struct {
	text *regexp.Regexp
	with string
}{
	{regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`), "$$TIME"},
	{regexp.MustCompile(`\.\.\d{4}(_\d\d){5}\.\d+`), "..$$TIME"},
	// A digest is the same on both sides, and stays.
	{regexp.MustCompile(`(^|[^:0-9a-f])[0-9a-f]{64}`), "$1$$ID"},
	{regexp.MustCompile(`kube-api-access-\w{5}`), "kube-api-access"},
	// The file of a termination message.
	{regexp.MustCompile(`(containers/[\w-]+)/[0-9a-f]{8}\b`), "$1/$$MESSAGE"},
	{regexp.MustCompile(`labdev\d\d`), "$$DEVICE"},
	// A refused pod is told what the others had taken by then.
	{regexp.MustCompile(`used: \d+`), "used: $$AMOUNT"},
}

var (
	address = regexp.MustCompile(`\b10(\.\d+){3}\b|\bfd00:88:[0-9a-f:]+`)
	token   = regexp.MustCompile(`eyJ[\w-]+\.([\w-]+)\.[\w-]+`)
)

// neutraliser returns a function that replaces, in a fact, all that is the side's own or
// arbitrary. The arguments are further pairs of a text and its replacement.
func (s *side) neutraliser(aliases ...string) func(string) string {
	names := strings.NewReplacer(slices.Concat(aliases, s.aliases)...)
	return func(text string) string {
		if strings.HasPrefix(text, "eyJ") {
			text = token.ReplaceAllStringFunc(text, describeToken)
		}
		for _, a := range arbitrary {
			text = a.text.ReplaceAllString(text, a.with)
		}
		return names.Replace(address.ReplaceAllStringFunc(text, s.describeAddress))
	}
}

// describeAddress names the Service that has an address, or the subnet of a pod's.
func (s *side) describeAddress(text string) string {
	parsed, _ := netip.ParseAddr(text) // What is no address is in neither.
	if name, ok := s.services[parsed]; ok {
		return "$SERVICE-" + name
	}
	if i := slices.IndexFunc(s.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(parsed) }); i >= 0 {
		return fmt.Sprint("$POD-IP-", i)
	}
	return text
}

// describeToken gives what an agent decides of a service account's token.
func describeToken(text string) string {
	var claims struct {
		Aud      []string
		Sub      string
		Exp, Iat int64
		Bound    struct{ Pod, Node struct{ Name string } } `json:"kubernetes.io"`
	}
	payload, _ := base64.RawURLEncoding.DecodeString(strings.Split(text, ".")[1])
	if json.Unmarshal(payload, &claims) != nil {
		return text
	}
	return fmt.Sprintf("token of %s for %s, bound to %v, valid for %d s", claims.Sub, claims.Aud, claims.Bound, claims.Exp-claims.Iat)
}
