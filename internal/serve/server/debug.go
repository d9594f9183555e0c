package server

import (
	"fmt"
	"io"
	"log/slog"
	"maps"
	"mime"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/version"
)

// Debug holds the routes about the agent's process and its host. Each that is nil or
// false is turned off.
type Debug struct {
	// NodeLogs serves the paths below /logs, without that prefix.
	NodeLogs http.Handler
	// Profiles serves /debug/pprof/.
	Profiles http.Handler
	// Level is what /debug/flags/v sets.
	Level *slog.LevelVar
	// Flags are shown on /flagz.
	Flags   map[string]string
	Statusz bool
}

// LogLevel returns the level for one of the kubelet's verbosities.
func LogLevel(verbosity uint64) slog.Level {
	if verbosity >= 4 {
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

func turnedOff(setting string) error {
	return failure(http.StatusMethodNotAllowed, "this route is turned off by %s", setting)
}

func (s *Server) serveNodeLogs(w http.ResponseWriter, r *http.Request) error {
	if s.config.Debug.NodeLogs == nil {
		return turnedOff("enableSystemLogHandler")
	}
	http.StripPrefix("/logs", s.config.Debug.NodeLogs).ServeHTTP(w, r)
	return nil
}

func (s *Server) serveProfiles(w http.ResponseWriter, r *http.Request) error {
	if s.config.Debug.Profiles == nil {
		return turnedOff("enableProfilingHandler")
	}
	s.config.Debug.Profiles.ServeHTTP(w, r)
	return nil
}

func (s *Server) serveVerbosity(w http.ResponseWriter, r *http.Request) error {
	if s.config.Debug.Level == nil {
		return turnedOff("enableDebugFlagsHandler")
	}
	if r.Method != http.MethodPut {
		return failure(http.StatusNotAcceptable, "PUT a verbosity here")
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, 64))
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}
	verbosity, err := strconv.ParseUint(strings.TrimSpace(string(body)), 10, 31)
	if err != nil {
		return failure(http.StatusBadRequest, "want a verbosity such as 4, not %q", body)
	}
	s.config.Debug.Level.Set(LogLevel(verbosity))
	w.Header().Set("Content-Type", plainText)
	_, _ = fmt.Fprintf(w, "successfully set klog.logging.verbosity to %d\n", verbosity)
	return nil
}

// page is the head of /statusz and /flagz in their structured form.
type page struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
}

// requestedPage returns the head that a request asks for, or false if it wants text.
func requestedPage(r *http.Request, kind string) (page, bool) {
	for accepted := range strings.SplitSeq(r.Header.Get("Accept"), ",") {
		media, params, err := mime.ParseMediaType(accepted)
		if err == nil && media == "application/json" && params["as"] == kind && params["g"] == "config.k8s.io" &&
			slices.Contains([]string{"v1alpha1", "v1beta1"}, params["v"]) {
			return page{metav1.TypeMeta{Kind: kind, APIVersion: "config.k8s.io/" + params["v"]}, metav1.ObjectMeta{Name: "kubelet"}}, true
		}
	}
	return page{}, false
}

func (s *Server) serveFlags(w http.ResponseWriter, r *http.Request) error {
	flags := s.config.Debug.Flags
	if flags == nil {
		return serveNothing(w, r)
	}
	if head, ok := requestedPage(r, "Flagz"); ok {
		return writeJSON(w, struct {
			page
			Flags map[string]string `json:"flags,omitempty"`
		}{head, flags})
	}
	w.Header().Set("Content-Type", plainText)
	_, _ = fmt.Fprint(w, "kubelet flagz\n\n")
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		_, _ = fmt.Fprintf(w, "%s=%s\n", name, flags[name])
	}
	return nil
}

func (s *Server) serveStatus(w http.ResponseWriter, r *http.Request) error {
	if !s.config.Debug.Statusz {
		return serveNothing(w, r)
	}
	up, paths := time.Since(s.started).Truncate(time.Second), []string{"/configz", "/healthz", "/metrics"}
	if s.config.Debug.Flags != nil {
		paths = slices.Insert(paths, 1, "/flagz")
	}
	if head, ok := requestedPage(r, "Statusz"); ok {
		return writeJSON(w, struct {
			page
			StartTime        metav1.Time `json:"startTime"`
			UptimeSeconds    int64       `json:"uptimeSeconds"`
			GoVersion        string      `json:"goVersion"`
			BinaryVersion    string      `json:"binaryVersion"`
			EmulationVersion string      `json:"emulationVersion"`
			Paths            []string    `json:"paths"`
		}{head, metav1.NewTime(s.started), int64(up.Seconds()), runtime.Version(), version.Kubernetes[1:], version.KubernetesMinor, paths})
	}
	w.Header().Set("Content-Type", plainText)
	_, _ = fmt.Fprintf(w, "kubelet statusz\n\nStarted: %s\nUp: %v\nGo version: %s\nBinary version: %s\nEmulation version: %s\nPaths: %s\n",
		s.started.Format(time.UnixDate), up, runtime.Version(), version.Kubernetes[1:], version.KubernetesMinor, strings.Join(paths, " "))
	return nil
}
