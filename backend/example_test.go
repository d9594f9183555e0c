package backend_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelet/keelet/backend"
)

// The class tells keelet its next move, and the reason goes into the pod's status.
func ExampleErrorf() {
	refusal := backend.Errorf(backend.ErrPermanent, "no machine has %d GPUs", 9).WithReason("TooLarge")
	err := fmt.Errorf("creating the container: %w", refusal)
	fmt.Println(err)
	fmt.Println(errors.Is(err, backend.ErrPermanent), backend.ReasonOf(err))
	// Output:
	// creating the container: no machine has 9 GPUs
	// true TooLarge
}

// A call that timed out may still take effect, so its error needs no class.
func ExampleClassOf() {
	fmt.Println(backend.ClassOf(fmt.Errorf("no such machine: %w", backend.ErrAbsent)))
	fmt.Println(backend.ClassOf(context.DeadlineExceeded))
	// Output:
	// not found
	// outcome unknown
}
