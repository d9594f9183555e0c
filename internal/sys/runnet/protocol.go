package runnet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/keelet/keelet/internal/sys/podnet"
)

// A connection carries one request and its reply, each a JSON object, which may come with a
// descriptor. A holder outlives upgrades, so a verb keeps its meaning and a field its name for
// good. A new ability is a new verb, which [greeting.Verbs] announces. The version rises only
// if an agent could not use an older holder at all.
const protocolVersion = 1

type verb string

const (
	// verbHello gets a greeting. The connection then stays open, and its end is the holder's.
	verbHello verb = "hello"
	// verbAttach comes with the pod's network namespace, and gets its address.
	verbAttach verb = "attach"
	verbDetach verb = "detach"
	// verbSocket gets a new socket in the run's network. With one of netlink, an agent can
	// manage routes and nftables there in ways that the holder does not know.
	verbSocket   verb = "socket"
	verbWarnings verb = "warnings"
	verbShutdown verb = "shutdown"
	// verbServices gets the listeners that are not open.
	verbServices verb = "services"
)

type request struct {
	Version int  `json:"version"`
	Verb    verb `json:"verb"`
	// ID names the sandbox to attach or detach. Pod is for messages, as NAMESPACE/NAME.
	ID        string           `json:"id,omitzero"`
	Pod       string           `json:"pod,omitzero"`
	Ports     []hostPort       `json:"ports,omitzero"`
	Bandwidth podnet.Bandwidth `json:"bandwidth,omitzero"`
	Socket    socketKind       `json:"socket,omitzero"`
	Services  ServiceUpdate    `json:"services,omitzero"`
}

// hostPort is an address of the host that leads to a port in the run's network.
type hostPort struct {
	// Protocol is "tcp" or "udp".
	Protocol string         `json:"protocol"`
	Host     netip.AddrPort `json:"host"`
	Target   uint16         `json:"target"`
}

// socketKind has the arguments of socket(2).
type socketKind struct {
	Domain   int `json:"domain"`
	Type     int `json:"type"`
	Protocol int `json:"protocol"`
}

type reply struct {
	Failure  string     `json:"failure,omitzero"`
	Greeting greeting   `json:"greeting,omitzero"`
	Address  netip.Addr `json:"address,omitzero"`
	Warnings []string   `json:"warnings,omitzero"`

	ListenerFailures []ListenerFailure `json:"listenerFailures,omitzero"`
}

// greeting is what a holder says of itself.
type greeting struct {
	Verbs []verb `json:"verbs"`
	PID   int    `json:"pid"`
	// UserNamespace is the target of its link /proc/self/ns/user.
	UserNamespace string `json:"userNamespace"`
	Cgroup        string `json:"cgroup,omitzero"`
	// Unready says why it has no network. It still holds the other namespaces.
	Unready string `json:"unready,omitzero"`
	// Pods are the IDs of those that are attached.
	Pods []string `json:"pods,omitzero"`
}

// send writes a message. The file may be nil.
func send(conn *net.UnixConn, message any, file *os.File) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = syscall.UnixRights(int(file.Fd()))
	}
	n, _, err := conn.WriteMsgUnix(text, rights, nil)
	if err == nil && n < len(text) {
		_, err = conn.Write(text[n:])
	}
	return err
}

// receive reads a message, and returns its file if it has one.
func receive(conn *net.UnixConn, message any) (*os.File, error) {
	start, control := make([]byte, 1024), make([]byte, syscall.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(start, control)
	if err != nil {
		return nil, err
	}
	var files []*os.File
	headers, _ := syscall.ParseSocketControlMessage(control[:controlSize]) // The kernel wrote them.
	for _, header := range headers {
		fds, _ := syscall.ParseUnixRights(&header)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "of the request"))
		}
	}
	err = json.NewDecoder(io.MultiReader(bytes.NewReader(start[:n]), conn)).Decode(message)
	if err == nil && len(files) == 1 {
		return files[0], nil
	}
	for _, file := range files {
		_ = file.Close()
	}
	return nil, err
}

// exchange sends a request and waits for the reply. It closes the connection if the context ends first.
func exchange(ctx context.Context, conn *net.UnixConn, req request, file *os.File) (answer reply, got *os.File, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	req.Version = protocolVersion
	if err = send(conn, req, file); err == nil {
		got, err = receive(conn, &answer)
	}
	switch {
	case err == nil && answer.Failure != "":
		err = errors.New(answer.Failure)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.ECONNRESET):
		err = errGone
	case err != nil:
		err = fmt.Errorf("waiting for the process that holds the run's network: %w", cmp.Or(ctx.Err(), err))
	}
	return answer, got, err
}

// ask makes one request of a directory's holder.
func (d directory) ask(ctx context.Context, req request, file *os.File) (reply, *os.File, error) {
	conn, err := d.dial()
	if err != nil {
		return reply{}, nil, err
	}
	defer conn.Close()
	return exchange(ctx, conn, req, file)
}
