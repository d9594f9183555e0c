package registry

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// defaultDir has the settings of every registry that has no directory.
const defaultDir = "_default"

// endpoint is one server that may have a registry's images.
type endpoint struct {
	// base ends in the API's root, which is usually /v2.
	base url.URL
	// resolves is set if it is trusted to say what a tag means, and pulls if it serves by digest.
	resolves, pulls bool
	// named is set if the settings of this very registry give it as the server.
	named bool
	// mayBePlain lets it turn out to speak HTTP.
	mayBePlain bool
	header     http.Header
	trust      trust
	// dir is where its settings are or would be, and hasHosts is set if hosts.toml is there.
	dir      string
	hasHosts bool
}

// hostSettings is a table of hosts.toml.
type hostSettings struct {
	Capabilities []string       `toml:"capabilities"`
	CA           any            `toml:"ca"`
	Client       any            `toml:"client"`
	SkipVerify   bool           `toml:"skip_verify"`
	Header       map[string]any `toml:"header"`
	OverridePath bool           `toml:"override_path"`
}

// endpointsOf lists the servers to ask for a registry's images, mirrors first.
func endpointsOf(domain string, hostsDirs []string) ([]endpoint, error) {
	own := endpoint{base: url.URL{Scheme: "https", Host: serverOf(domain), Path: "/v2"}, resolves: true, pulls: true, mayBePlain: isLoopback(domain)}
	dir, err := findHostDir(domain, hostsDirs)
	if own.dir = dir; dir == "" || err != nil {
		own.dir = filepath.Join(cmp.Or(cmp.Or(hostsDirs...), "certs.d"), domain)
		return []endpoint{own}, err
	}
	file := filepath.Join(dir, "hosts.toml")
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		own.trust, err = dockerTrust(dir)
		return []endpoint{own}, err
	} else if err != nil {
		return nil, err
	}
	endpoints, err := parseHosts(text, dir, own)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return endpoints, nil
}

func serverOf(domain string) string {
	if domain == "docker.io" {
		return "registry-1.docker.io"
	}
	return domain
}

func isLoopback(domain string) bool {
	host := (&url.URL{Host: domain}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// findHostDir prefers a directory for the registry itself, in any of the roots, to a default.
func findHostDir(domain string, roots []string) (string, error) {
	names := []string{domain, defaultDir}
	if host, port, err := net.SplitHostPort(domain); err == nil {
		names = slices.Insert(names, 0, host+"_"+port+"_")
	}
	for _, name := range names {
		for _, root := range roots {
			dir := filepath.Join(root, name)
			// Docker keeps /etc/docker from ordinary users on some systems.
			if _, err := os.Stat(dir); err == nil {
				return dir, nil
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
				return "", err
			}
		}
	}
	return "", nil
}

func parseHosts(text []byte, dir string, own endpoint) ([]endpoint, error) {
	var file struct {
		hostSettings
		Server string                  `toml:"server"`
		Host   map[string]hostSettings `toml:"host"`
	}
	meta, err := toml.Decode(string(text), &file)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		// The parser's message may quote a header's value, which may be a secret.
		return nil, fmt.Errorf("line %d, column %d is not valid TOML", syntax.Position.Line, syntax.Position.Col)
	} else if err != nil {
		return nil, err
	}
	for _, key := range meta.Undecoded() {
		if !slices.Contains(key, "header") && key[len(key)-1] != "dial_timeout" {
			return nil, fmt.Errorf("unknown setting %q", key[len(key)-1])
		}
	}
	var endpoints []endpoint
	var seen []string
	for _, key := range meta.Keys() { // They are in the file's order.
		if len(key) < 2 || key[0] != "host" || slices.Contains(seen, key[1]) {
			continue
		}
		seen = append(seen, key[1])
		mirror, err := file.Host[key[1]].endpoint(key[1], dir)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, mirror)
	}
	address := file.Server
	if address == "" {
		address = own.base.String()
	}
	server, err := file.endpoint(address, dir)
	server.mayBePlain = file.Server == "" && own.mayBePlain
	server.named = filepath.Base(dir) != defaultDir
	return append(endpoints, server), err
}

func (s hostSettings) endpoint(address, dir string) (endpoint, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" || base.User != nil {
		return endpoint{}, errors.New("a server's address must have the form http[s]://HOST[:PORT][/PATH], with no login")
	}
	base.Host, base.Path = serverOf(base.Host), path.Join("/", base.Path)
	if !s.OverridePath && path.Base(base.Path) != "v2" {
		base.Path = path.Join(base.Path, "v2")
	}
	e := endpoint{base: *base, resolves: len(s.Capabilities) == 0, pulls: len(s.Capabilities) == 0, header: http.Header{}, dir: dir, hasHosts: true}
	for _, capability := range s.Capabilities {
		switch strings.ToLower(capability) {
		case "pull":
			e.pulls = true
		case "resolve":
			e.resolves = true
		case "push", "referrers":
		default:
			return endpoint{}, fmt.Errorf("unknown capability %q", capability)
		}
	}
	for name, value := range s.Header {
		values, ok := stringsOf(value)
		if !ok {
			return endpoint{}, fmt.Errorf("the header %q must be a string or a list of them", name)
		}
		e.header[http.CanonicalHeaderKey(name)] = values
	}
	e.trust, err = s.trust(dir)
	return e, err
}

func (s hostSettings) trust(dir string) (trust, error) {
	inDir := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	t := trust{skipVerify: s.SkipVerify}
	authorities, ok := stringsOf(s.CA)
	if !ok {
		return trust{}, errors.New("ca must be a file's name or a list of them")
	}
	for _, name := range authorities {
		t.authorities = append(t.authorities, inDir(name))
	}
	clients, isList := s.Client.([]any)
	if !isList && s.Client != nil {
		clients = []any{s.Client}
	}
	for _, client := range clients {
		names, ok := stringsOf(client)
		if names = slices.DeleteFunc(names, func(name string) bool { return name == "" }); !ok || len(names) == 0 || len(names) > 2 {
			return trust{}, errors.New("client must be a file's name, or a list of names or of [certificate, key] pairs")
		}
		t.clients = append(t.clients, keyPair{inDir(names[0]), inDir(names[len(names)-1])})
	}
	return t, nil
}

// stringsOf reads a setting that is absent, a string, or a list of strings.
func stringsOf(value any) (list []string, ok bool) {
	items, isList := value.([]any)
	if !isList && value != nil {
		items = []any{value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if !ok {
			return nil, false
		}
		list = append(list, text)
	}
	return list, true
}
