package server

import (
	"encoding/json"
	"net/http"

	"k8s.io/streaming/pkg/httpstream"
)

type route struct {
	// pattern is as for http.ServeMux.
	pattern string
	// subresources are those of the Node. Permission for any one of them is enough.
	subresources []string
	handler      handlerFunc
}

// readOnlyRoutes only describe the node. The read-only port serves them to anyone.
func (s *Server) readOnlyRoutes() []route {
	var (
		pods    = []string{"pods", "proxy"}
		healthz = []string{"healthz", "proxy"}
		metrics = []string{"metrics"}
	)
	return []route{
		{"GET /pods", pods, s.servePods},
		{"GET /pods/{$}", pods, s.servePods},
		{"GET /healthz", healthz, s.serveHealth},
		{"GET /healthz/{check}", healthz, s.serveHealth},
		{"GET /stats/summary", []string{"stats"}, s.serveSummary},
		{"POST /stats/summary", []string{"stats"}, s.serveSummary},
		{"GET /metrics", metrics, s.serveAgentMetrics},
		{"GET /metrics/probes", metrics, s.serveProbeMetrics},
		{"GET /metrics/resource", metrics, s.serveResourceMetrics},
		{"GET /metrics/cadvisor", metrics, s.serveCadvisorMetrics},
		{"GET /metrics/slis", metrics, s.serveHealthMetrics},
	}
}

func (s *Server) routes() []route {
	proxy := []string{"proxy"}
	routes := append(s.readOnlyRoutes(), []route{
		{"GET /configz", []string{"configz", "proxy"}, s.serveConfig},
		{"GET /runningpods/{$}", []string{"pods", "proxy"}, s.debugging(s.serveRunningPods)},
		{"GET /containerLogs/{namespace}/{pod}/{container}", proxy, s.debugging(s.serveLogs)},
		{"GET /logs/", []string{"log"}, s.debugging(s.serveNodeLogs)},
		{"POST /checkpoint/{namespace}/{pod}/{container}", []string{"checkpoint"}, s.debugging(s.serveCheckpoint)},
		{"GET /debug/pprof/", proxy, s.debugging(s.serveProfiles)},
		{"/debug/flags/v", proxy, s.debugging(s.serveVerbosity)},
		{"GET /statusz", []string{"statusz"}, s.debugging(s.serveStatus)},
		{"GET /flagz", []string{"configz"}, s.debugging(s.serveFlags)},

		// Any other request is guarded as the kubelet guards it.
		{"/stats/", []string{"stats"}, serveNothing},
		{"/metrics/", []string{"metrics"}, serveNothing},
		{"/logs/", []string{"log"}, serveNothing},
		{"/checkpoint/", []string{"checkpoint"}, serveNothing},
		{"/statusz", []string{"statusz"}, serveNothing},
		{"/flagz", []string{"configz"}, serveNothing},
		{"/", proxy, serveNothing},
	}...)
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
	return s.counted("readwrite", s.guard.authenticated(mux))
}

func (s *Server) readOnlyHandler() http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.readOnlyRoutes() {
		mux.Handle(route.pattern, route.handler)
	}
	for _, root := range []string{"run", "exec", "attach", "portForward", "containerLogs", "runningpods", "logs", "debug/pprof"} {
		mux.Handle("/"+root+"/", handlerFunc(func(http.ResponseWriter, *http.Request) error {
			return failure(http.StatusMethodNotAllowed, "this port is read-only")
		}))
	}
	return s.counted("readonly", mux)
}

func (s *Server) serveByHandler(w http.ResponseWriter, r *http.Request) error {
	if httpstream.IsUpgradeRequest(r) {
		upgraded(w, r, s.config.Handler.ServeHTTP)
	} else {
		s.config.Handler.ServeHTTP(w, r)
	}
	return nil
}

func (s *Server) debugging(handler handlerFunc) handlerFunc {
	if !s.config.NoDebuggingHandlers {
		return handler
	}
	return func(http.ResponseWriter, *http.Request) error { return turnedOff("enableDebuggingHandlers") }
}

func serveNothing(_ http.ResponseWriter, r *http.Request) error {
	return failure(http.StatusNotFound, "keelet does not serve %s %q", r.Method, r.URL.Path)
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
