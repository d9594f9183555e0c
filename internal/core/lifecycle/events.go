package lifecycle

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
)

// emit adds an effect to those that this step returns.
func (p *Pod) emit(e Effect) { p.effects = append(p.effects, e) }

// emitNormal emits a Normal event.
func (p *Pod) emitNormal(c *container, reason, format string, args ...any) {
	p.emitEvent(c, v1.EventTypeNormal, reason, fmt.Sprintf(format, args...))
}

// warn emits a Warning event and logs it. The text must not contain a container's output,
// which does not belong in the agent's log.
func (p *Pod) warn(c *container, reason, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	p.emitEvent(c, v1.EventTypeWarning, reason, message)
	p.log(c, reason, message)
}

// emitEvent emits a Kubernetes event about a container, or about the whole pod if c is nil.
func (p *Pod) emitEvent(c *container, eventType, reason, message string) {
	if p.orphan() {
		return
	}
	e := Event{Type: eventType, Reason: reason, Message: clip(message, maxDetail)}
	if c != nil {
		e.FieldPath = c.fieldPath()
	}
	p.emit(e)
}
