package runnet

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// TryListeners returns the failures that the Services' listeners would have, and opens none. If the
// run has them open already, only those that conflict with each other count.
func TryListeners(services []Service, areOpen bool) (failures []ListenerFailure) {
	var ports []hostPort
	var owners []string
	for _, service := range services {
		for _, l := range service.Listeners {
			port := hostPort{Protocol: l.Protocol, Host: l.Host}
			if i := slices.IndexFunc(ports, port.conflicts); i >= 0 {
				failures = append(failures, ListenerFailure{service.Name, l, fmt.Sprintf("%s is in use by Service %s", port, owners[i])})
				continue
			}
			ports, owners = append(ports, port), append(owners, service.Name)
			if areOpen {
				continue
			}
			if err := tryBind(port); err != nil {
				failures = append(failures, ListenerFailure{service.Name, l, explainPortError(port, err, "").Error()})
			}
		}
	}
	return failures
}

// tryBind never listens, so it takes no connection, and is not in the way of a run that starts meanwhile.
func tryBind(port hostPort) error {
	family, kind := unix.AF_INET6, unix.SOCK_STREAM
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: port.Host.Addr().As16(), Port: int(port.Host.Port())}
	if port.Host.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: port.Host.Addr().As4(), Port: int(port.Host.Port())}
	}
	if port.Protocol == "udp" {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// These are the options of package net, with which the holder listens.
	if kind == unix.SOCK_STREAM {
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil && family == unix.AF_INET6 {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1)
	}
	if err != nil {
		return err
	}
	return unix.Bind(fd, address)
}
