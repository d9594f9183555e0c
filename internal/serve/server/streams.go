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
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/base/podspec"
)

var errNoUpgrade = failure(http.StatusBadRequest, "this route needs an upgrade to SPDY or WebSocket")

// findRunning returns the running container that a request's path names.
func (s *Server) findRunning(r *http.Request) (agent.Pod, backend.ContainerKey, error) {
	pod, err := s.findPod(r)
	if err != nil {
		return pod, backend.ContainerKey{}, err
	}
	name := r.PathValue("container")
	key, err := pod.Container(name, false)
	if err == nil && !containerRuns(pod, key) {
		err = backend.Errorf(backend.ErrAbsent, "container %q in pod %q is not running", name, pod.Pod.Name)
	}
	return pod, key, err
}

// sessionFor reads a request for exec or attach.
func (s *Server) sessionFor(r *http.Request) (session, *v1.Pod, error) {
	opts, err := remotecommand.NewOptions(r)
	if err != nil {
		return session{}, nil, statusError{err, http.StatusBadRequest}
	}
	pod, key, err := s.findRunning(r)
	if err == nil && !httpstream.IsUpgradeRequest(r) {
		err = errNoUpgrade
	}
	return session{pod.Backend, key, opts, opts.TTY}, pod.Pod, err
}

func (s *Server) serveExec(w http.ResponseWriter, r *http.Request) error {
	session, _, err := s.sessionFor(r)
	if err != nil {
		return err
	}
	argv := r.URL.Query()[v1.ExecCommandParam]
	if len(argv) == 0 {
		return failure(http.StatusBadRequest, "no command is given")
	}
	if b, ok := backend.As[backend.StreamServer](session.backend); ok {
		return s.proxy(w, r, containerSubject(session.key))(b.ExecURL(r.Context(), session.key, argv, backend.StreamOptions(*session.opts)))
	}
	if _, ok := backend.As[backend.Execer](session.backend); ok {
		s.serveSession(w, r, containerSubject(session.key), func(w http.ResponseWriter, r *http.Request) {
			remotecommand.ServeExec(w, r, session, "", "", "", argv, session.opts, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
		})
		return nil
	}
	return unsupported("exec")
}

func (s *Server) serveAttach(w http.ResponseWriter, r *http.Request) error {
	session, pod, err := s.sessionFor(r)
	if err != nil {
		return err
	}
	of := containerSubject(session.key)
	session.terminal = slices.ContainsFunc(podspec.Containers(pod), func(c *v1.Container) bool { return c.Name == session.key.Name && c.TTY })
	runtime, canProxy := backend.As[backend.StreamServer](session.backend)
	_, canAttach := backend.As[backend.Attacher](session.backend)
	switch {
	// If the client is wrong about the terminal, it and the runtime expect different
	// streams, and the runtime would wait for the end of one that does not exist.
	case canAttach && (!canProxy || session.terminal != session.opts.TTY):
		s.serveSession(w, r, of, func(w http.ResponseWriter, r *http.Request) {
			remotecommand.ServeAttach(w, r, session, "", "", "", session.opts, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
		})
		return nil
	case canProxy:
		return s.proxy(w, r, of)(runtime.AttachURL(r.Context(), session.key, backend.StreamOptions(*session.opts)))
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
	if b, ok := backend.As[backend.StreamServer](pod.Backend); ok {
		return s.proxy(w, r, sandboxSubject(key))(b.PortForwardURL(r.Context(), key, opts.Ports))
	}
	if b, ok := backend.As[backend.PortForwarder](pod.Backend); ok {
		s.serveSession(w, r, sandboxSubject(key), func(w http.ResponseWriter, r *http.Request) {
			portforward.ServePortForward(w, r, forwarder{r.Context(), b, key}, key.Pod.String(), string(key.Pod.UID), opts, idleTimeout, creationTimeout, portforward.SupportedProtocols)
		})
		return nil
	}
	return unsupported("port-forward")
}

// serveRun runs the words of the parameter cmd, and answers with the output.
func (s *Server) serveRun(w http.ResponseWriter, r *http.Request) error {
	pod, key, err := s.findRunning(r)
	if err != nil {
		return err
	}
	commander, ok := backend.As[backend.Commander](pod.Backend)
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
func (s *Server) proxy(w http.ResponseWriter, r *http.Request, of subject) func(*url.URL, error) error {
	return func(target *url.URL, err error) error {
		if err != nil {
			return err
		}
		proxy := httputil.ReverseProxy{
			Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL, p.Out.Host = target, "" },
			// No proxy from the environment. A runtime that has TLS signs its own certificate.
			Transport: &http.Transport{
				DisableKeepAlives: true, ResponseHeaderTimeout: creationTimeout, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
			},
			ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				http.Error(w, "the runtime's streaming server: "+err.Error(), http.StatusBadGateway)
			},
		}
		s.serveSession(w, r, of, proxy.ServeHTTP)
		return nil
	}
}
