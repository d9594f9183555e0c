package worker

import (
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// newAction stands for an action that was added to the core and not to the worker.
type newAction struct{ lifecycle.Inspect }

func TestAnUnknownActionFails(t *testing.T) {
	result := executor{Config: &Config{}}.do(t.Context(), newAction{})
	if result.Err == nil || !strings.Contains(result.Err.Error(), "newAction") {
		t.Errorf("the error is %v, want one that names the action", result.Err)
	}
}
