package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/keelet/keelet/internal/core/services"
)

// PublicationSyntax is the form of a --publish flag.
const PublicationSyntax = "[ADDRESS:]HOST_PORT:[NAMESPACE/]SERVICE:PORT"

// ParsePublications reads --publish flags. The namespace is for a Service that names none.
func ParsePublications(texts []string, namespace string) (all []services.Publication, err error) {
	for _, text := range texts {
		p, err := parsePublication(text, namespace)
		if err != nil {
			return nil, fmt.Errorf("--publish %s: %w", text, err)
		}
		if i := slices.IndexFunc(all, func(other services.Publication) bool { return other.Host == p.Host }); i >= 0 {
			return nil, fmt.Errorf("--publish %s: %s is also published by %s", text, p.Host, all[i].Text)
		}
		all = append(all, p)
	}
	return all, nil
}

func parsePublication(text, namespace string) (services.Publication, error) {
	parts := strings.Split(text, ":")
	last := len(parts) - 1
	if last < 2 || parts[last] == "" || parts[last-1] == "" {
		return services.Publication{}, errors.New("want " + PublicationSyntax + ", such as 8080:web:80")
	}
	number, err := strconv.ParseUint(parts[last-2], 10, 16)
	if err != nil || number == 0 {
		return services.Publication{}, fmt.Errorf("the host port %q is not a number from 1 to 65535", parts[last-2])
	}
	p := services.Publication{Text: text, Host: services.Loopback(uint16(number)), Service: parts[last-1], Port: parts[last]}
	if !strings.Contains(p.Service, "/") {
		p.Service = services.Name(namespace, p.Service)
	}
	if last > 2 {
		typed := strings.Join(parts[:last-2], ":")
		address, err := netip.ParseAddr(strings.Trim(typed, "[]"))
		if err != nil {
			return services.Publication{}, fmt.Errorf("%q is not an IP address", typed)
		}
		p.Host.IP = address.Unmap().String()
	}
	return p, nil
}
