package cluster

import (
	"context"
	"encoding/json"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/config"
)

// configz encodes the node's settings, with the cgroup driver that the runtime chose.
type configz struct {
	cfg     *config.Config
	runtime backend.Backend
}

// MarshalJSON shows the configured driver while the runtime does not answer.
func (c configz) MarshalJSON() ([]byte, error) {
	var driver string
	if runtime, ok := c.runtime.(interface {
		CgroupDriver(context.Context) (string, error)
	}); ok {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if named, err := runtime.CgroupDriver(ctx); err == nil {
			driver = named
		}
	}
	return json.Marshal(c.cfg.Configz(driver))
}
