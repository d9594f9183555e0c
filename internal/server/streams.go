package server

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/keelet/keelet/backend"
)

var errNoUpgrade = failure(http.StatusBadRequest, "this route needs an upgrade to SPDY or WebSocket")

// findRunning returns the running container that a request's path names.
func (s *Server) findRunning(r *http.Request) (backend.Backend, backend.ContainerKey, error) {
	pod, err := s.findPod(r)
	if err != nil {
		return nil, backend.ContainerKey{}, err
	}
	name := r.PathValue("container")
	key, err := pod.Container(name, false)
	if err == nil && !slices.ContainsFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool {
		// During a postStart hook a container runs, though its status still says it waits.
		return c.Name == name && c.State.Terminated == nil
	}) {
		err = backend.Errorf(backend.ErrAbsent, "container %q in pod %q is not running", name, pod.Pod.Name)
	}
	return pod.Backend, key, err
}

// sessionFor reads a request for exec or attach.
func (s *Server) sessionFor(r *http.Request) (session, error) {
	opts, err := remotecommand.NewOptions(r)
	if err != nil {
		return session{}, statusError{err, http.StatusBadRequest}
	}
	b, key, err := s.findRunning(r)
	if err == nil && !httpstream.IsUpgradeRequest(r) {
		err = errNoUpgrade
	}
	return session{b, key, opts}, err
}

func (s *Server) serveExec(w http.ResponseWriter, r *http.Request) error {
	session, err := s.sessionFor(r)
	if err != nil {
		return err
	}
	argv := r.URL.Query()[v1.ExecCommandParam]
	if len(argv) == 0 {
		return failure(http.StatusBadRequest, "no command is given")
	}
	switch b := session.backend.(type) {
	case backend.StreamServer:
		return s.proxy(w, r)(b.ExecURL(r.Context(), session.key, argv, backend.StreamOptions(*session.opts)))
	case backend.Execer:
		upgraded(w, r, func(w http.ResponseWriter, r *http.Request) {
			remotecommand.ServeExec(w, r, session, "", "", "", argv, session.opts, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
		})
		return nil
	}
	return unsupported("exec")
}

func (s *Server) serveAttach(w http.ResponseWriter, r *http.Request) error {
	session, err := s.sessionFor(r)
	if err != nil {
		return err
	}
	switch b := session.backend.(type) {
	case backend.StreamServer:
		return s.proxy(w, r)(b.AttachURL(r.Context(), session.key, backend.StreamOptions(*session.opts)))
	case backend.Attacher:
		upgraded(w, r, func(w http.ResponseWriter, r *http.Request) {
			remotecommand.ServeAttach(w, r, session, "", "", "", session.opts, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
		})
		return nil
	}
	return unsupported("attach")
}

func (s *Server) servePortForward(w http.ResponseWriter, r *http.Request) error {
	opts, err := portforward.NewV4Options(r)
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}
	pod, err := s.findPod(r)
	if err != nil {
		return err
	}
	key, err := pod.Sandbox()
	if err != nil {
		return err
	}
	if !httpstream.IsUpgradeRequest(r) {
		return errNoUpgrade
	}
	switch b := pod.Backend.(type) {
	case backend.StreamServer:
		return s.proxy(w, r)(b.PortForwardURL(r.Context(), key, opts.Ports))
	case backend.PortForwarder:
		upgraded(w, r, func(w http.ResponseWriter, r *http.Request) {
			portforward.ServePortForward(w, r, forwarder{r.Context(), b, key}, key.Pod.String(), string(key.Pod.UID), opts, idleTimeout, creationTimeout, portforward.SupportedProtocols)
		})
		return nil
	}
	return unsupported("port-forward")
}

// serveRun runs the words of the parameter cmd, and answers with the output.
func (s *Server) serveRun(w http.ResponseWriter, r *http.Request) error {
	b, key, err := s.findRunning(r)
	if err != nil {
		return err
	}
	commander, ok := b.(backend.Commander)
	if !ok {
		return unsupported("run")
	}
	argv := strings.Fields(r.FormValue("cmd"))
	if len(argv) == 0 {
		return failure(http.StatusBadRequest, "no command is given")
	}
	result, err := commander.Command(r.Context(), key, argv, 0)
	if err != nil {
		return err
	}
	if result.Code != 0 {
		return failure(http.StatusInternalServerError, "the command exited with %d: %s", result.Code, result.Output)
	}
	w.Header().Set("Content-Type", plainText)
	_, _ = w.Write(result.Output)
	return nil
}

// proxy returns a function that passes the request, and then its bytes both
// ways, to the URL that a runtime has given for it.
func (s *Server) proxy(w http.ResponseWriter, r *http.Request) func(*url.URL, error) error {
	return func(target *url.URL, err error) error {
		if err != nil {
			return err
		}
		proxy := httputil.ReverseProxy{
			Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL, p.Out.Host = target, "" },
			// No proxy from the environment. A runtime that has TLS signs its own certificate.
			Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
			ErrorLog:  slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				http.Error(w, "the runtime's streaming server: "+err.Error(), http.StatusBadGateway)
			},
		}
		upgraded(w, r, proxy.ServeHTTP)
		return nil
	}
}
