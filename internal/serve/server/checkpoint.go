package server

import (
	"net/http"
	"strconv"
	"time"

	"github.com/keelet/keelet/backend"
)

// serveCheckpoint has the runtime save a container, and answers with the archive's path.
func (s *Server) serveCheckpoint(w http.ResponseWriter, r *http.Request) error {
	if s.config.NoCheckpoints {
		return serveNothing(w, r)
	}
	var seconds uint64
	if text := r.URL.Query().Get("timeout"); text != "" {
		var err error
		if seconds, err = strconv.ParseUint(text, 10, 31); err != nil {
			return failure(http.StatusBadRequest, "timeout: %q is not a number of seconds", text)
		}
	}
	pod, key, err := s.findRunning(r)
	if err != nil {
		return err
	}
	checkpointer, ok := backend.As[backend.Checkpointer](pod.Backend)
	if !ok {
		return unsupported("checkpoint")
	}
	archive, err := checkpointer.Checkpoint(r.Context(), key, time.Duration(seconds)*time.Second)
	if err != nil {
		return failure(http.StatusInternalServerError, "checkpointing of %v/%s failed: %w", key.Pod, key.Name, err)
	}
	return writeJSON(w, map[string][]string{"items": {archive}})
}
