package server

import (
	"encoding/json"
	"fmt"
	"net/http"

	"k8s.io/streaming/pkg/httpstream"
)

type route struct {
	// pattern is as for http.ServeMux.
	pattern string
	// subresources of the Node: leave to use any one of them is enough.
	subresources []string
	handler      handlerFunc
}

func (s *Server) routes() []route {
	var (
		proxy   = []string{"proxy"}
		pods    = []string{"pods", "proxy"}
		healthz = []string{"healthz", "proxy"}
		metrics = []string{"metrics"}
	)
	routes := []route{
		{"GET /pods", pods, s.servePods},
		{"GET /pods/{$}", pods, s.servePods},
		{"GET /runningpods/{$}", pods, s.debugging(s.serveRunningPods)},
		{"GET /healthz", healthz, s.serveHealth},
		{"GET /healthz/{check}", healthz, s.serveHealth},
		{"GET /configz", []string{"configz", "proxy"}, s.serveConfig},
		{"GET /stats/summary", []string{"stats"}, s.serveSummary},
		{"POST /stats/summary", []string{"stats"}, s.serveSummary},
		{"GET /metrics", metrics, s.serveAgentMetrics},
		{"GET /metrics/probes", metrics, s.serveProbeMetrics},
		{"GET /metrics/resource", metrics, s.serveResourceMetrics},
		{"GET /metrics/cadvisor", metrics, s.serveCadvisorMetrics},
		{"GET /containerLogs/{namespace}/{pod}/{container}", proxy, s.debugging(s.serveLogs)},

		// What keelet lacks is guarded as the kubelet guards it.
		{"/stats/", []string{"stats"}, serveNothing},
		{"/metrics/", metrics, serveNothing},
		{"/logs/", []string{"log"}, serveNothing},
		{"/checkpoint/", []string{"checkpoint"}, serveNothing},
		{"/statusz", []string{"statusz"}, serveNothing},
		{"/flagz", []string{"configz"}, serveNothing},
		{"/", proxy, serveNothing},
	}
	for _, pod := range []string{"/{namespace}/{pod}", "/{namespace}/{pod}/{uid}"} {
		routes = append(routes, route{"POST /run" + pod + "/{container}", proxy, s.debugging(s.serveRun)})
		for _, method := range []string{"GET ", "POST "} {
			routes = append(routes,
				route{method + "/exec" + pod + "/{container}", proxy, s.debugging(s.serveExec)},
				route{method + "/attach" + pod + "/{container}", proxy, s.debugging(s.serveAttach)},
				route{method + "/portForward" + pod, proxy, s.debugging(s.servePortForward)},
			)
		}
	}
	return routes
}

// handler puts every route behind the guard.
func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.routes() {
		if s.config.Handler != nil {
			route.handler = s.serveByHandler
		}
		mux.Handle(route.pattern, s.guard.authorized(route.subresources, route.handler))
	}
	return s.guard.authenticated(mux)
}

func (s *Server) serveByHandler(w http.ResponseWriter, r *http.Request) error {
	if httpstream.IsUpgradeRequest(r) {
		upgraded(w, r, s.config.Handler.ServeHTTP)
	} else {
		s.config.Handler.ServeHTTP(w, r)
	}
	return nil
}

func (s *Server) healthHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", handlerFunc(s.serveHealth))
	mux.Handle("GET /healthz/{check}", handlerFunc(s.serveHealth))
	return mux
}

func (s *Server) debugging(handler handlerFunc) handlerFunc {
	if !s.config.NoDebuggingHandlers {
		return handler
	}
	return func(http.ResponseWriter, *http.Request) error {
		return failure(http.StatusMethodNotAllowed, "this route is turned off by enableDebuggingHandlers")
	}
}

func serveNothing(_ http.ResponseWriter, r *http.Request) error {
	return failure(http.StatusNotFound, "keelet does not serve %s %q", r.Method, r.URL.Path)
}

// serveHealth says nothing of the runtime or the API server: a restart of the
// agent would cure neither.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) error {
	switch check := r.PathValue("check"); check {
	case "", "syncloop":
		s.config.Pods.Find("", "") // This hangs if any pod's worker is stuck.
	case "ping", "log":
	default:
		return failure(http.StatusNotFound, "there is no health check %q", check)
	}
	w.Header().Set("Content-Type", plainText)
	_, _ = fmt.Fprint(w, "ok")
	return nil
}

func (s *Server) serveConfig(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, map[string]any{"kubeletconfig": s.config.Configz})
}

func writeJSON[T any](w http.ResponseWriter, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
	return nil
}
