package standalone

import (
	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/serve/local"
)

// offer is the run as the commands see it.
type offer struct {
	*Control
	*display.Display
	objects *objects
}

// Application adds the labels, which only the commands' selectors need.
func (o offer) Application() (local.Application, <-chan struct{}) {
	application, changed := o.Control.Application()
	application.Labels = map[string]map[string]string{}
	o.objects.mu.Lock()
	defer o.objects.mu.Unlock()
	for key, object := range o.objects.current {
		if object.Value != nil && len(object.Value.GetLabels()) > 0 {
			application.Labels[key.String()] = object.Value.GetLabels()
		}
	}
	return application, changed
}
