package registry

import (
	"net/url"
	"strings"
	"testing"
)

// FuzzHosts holds that a hosts.toml gives only HTTP addresses with no login, and that no error quotes a header's value.
func FuzzHosts(f *testing.F) {
	const token = "s3cr3t-token"
	f.Add("server = \"https://a.test\"\n[host.\"http://m.test:5000/x\"]\ncapabilities = [\"pull\"]\nca = [\"c.pem\"]\nclient = [[\"a\", \"b\"]]\noverride_path = true\n", "")
	f.Add("[host.\"m.test\"]\nskip_verify = true\n", "Other = [1]\n")
	f.Fuzz(func(t *testing.T, before, after string) {
		// With an open string or table name before it, the token would be no header's value.
		if _, err := parseHosts([]byte(before), "/hosts/a.test", endpoint{base: url.URL{Scheme: "https", Host: "a.test"}}); err != nil || strings.Contains(before+after, token) {
			return
		}
		text := before + "\n[header]\nAuthorization = \"" + token + "\"\n" + after
		endpoints, err := parseHosts([]byte(text), "/hosts/a.test", endpoint{base: url.URL{Scheme: "https", Host: "a.test"}})
		if err != nil {
			if strings.Contains(err.Error(), token) {
				t.Errorf("the error is %v", err)
			}
			return
		}
		for _, e := range endpoints {
			if e.base.Scheme != "http" && e.base.Scheme != "https" || e.base.Host == "" || e.base.User != nil || !strings.HasPrefix(e.base.Path, "/") {
				t.Errorf("%q gives the address %s", text, &e.base)
			}
		}
	})
}
