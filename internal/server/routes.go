package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/keelet/keelet/internal/agent"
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

func (s *Server) servePods(w http.ResponseWriter, _ *http.Request) error {
	list := newPodList()
	for _, pod := range s.config.Pods.Pods() {
		if !pod.Gone {
			list.Items = append(list.Items, *pod.Pod)
		}
	}
	return writeJSON(w, list)
}

// serveRunningPods gives only the names and images of what runs.
func (s *Server) serveRunningPods(w http.ResponseWriter, _ *http.Request) error {
	list := newPodList()
	for _, pod := range s.config.Pods.Pods() {
		brief := v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Pod.Name, Namespace: pod.Pod.Namespace, UID: pod.Pod.UID}}
		for _, c := range containerStatuses(pod) {
			if c.State.Running != nil {
				brief.Spec.Containers = append(brief.Spec.Containers, v1.Container{Name: c.Name, Image: c.Image})
			}
		}
		if len(brief.Spec.Containers) > 0 {
			list.Items = append(list.Items, brief)
		}
	}
	return writeJSON(w, list)
}

func newPodList() *v1.PodList {
	return &v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []v1.Pod{}}
}

func containerStatuses(pod agent.Pod) []v1.ContainerStatus {
	status := &pod.Pod.Status
	return slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
}

// findPod returns the pod that a request's path names, if it has the UID and the
// container that the path may name too.
func (s *Server) findPod(r *http.Request) (agent.Pod, error) {
	name, uid, container := r.PathValue("pod"), r.PathValue("uid"), r.PathValue("container")
	pod, ok := s.config.Pods.Find(r.PathValue("namespace"), name)
	if !ok || uid != "" && uid != string(pod.Pod.UID) {
		return pod, failure(http.StatusNotFound, "pod %q does not exist", name)
	}
	spec := &pod.Pod.Spec
	named := func(c v1.Container) bool { return c.Name == container }
	if container != "" && !slices.ContainsFunc(spec.Containers, named) && !slices.ContainsFunc(spec.InitContainers, named) &&
		!slices.ContainsFunc(spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == container }) {
		return pod, failure(http.StatusNotFound, "container %q not found in pod %q", container, name)
	}
	return pod, nil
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
