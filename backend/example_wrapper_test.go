package backend_test

import (
	"context"
	"fmt"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
)

// logged prints each call of Info, and leaves all else to the backend that it wraps.
type logged struct{ backend.Wrapper }

func (l logged) Info(ctx context.Context) (backend.Info, error) {
	info, err := l.Backend.Info(ctx)
	fmt.Println("Info:", info.Name, err)
	return info, err
}

// A wrapper changes some calls, and keeps the optional interfaces of the backend inside.
func ExampleWrapper() {
	var b backend.Backend = logged{backend.Wrapper{Backend: hollow.New(hollow.Options{})}}
	_, _ = b.Info(context.Background())

	_, hasLogs := backend.As[backend.Logger](b)
	_, canResize := backend.As[backend.Resizer](b)
	fmt.Println("logs:", hasLogs, "resize:", canResize)
	// Output:
	// Info: hollow <nil>
	// logs: true resize: false
}
