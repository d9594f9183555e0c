// Command lab runs things in a throwaway cluster. It needs root.
//
//	lab demo [flags] [COMMAND...]   a shell, or a command, beside one node
//	lab bench [flags]               keelet against the kubelet and bare CRI calls
//	lab hollow [flags]              the memory of many hollow nodes
//	lab conformance [flags]         Kubernetes' own node specs
//	lab differ [flags]              generated inputs, with the kubelet as the oracle
//	lab soak [flags]                churn and faults, checked from outside
package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/keelet/keelet/test/bench"
	"github.com/keelet/keelet/test/conformance"
	"github.com/keelet/keelet/test/differ"
	"github.com/keelet/keelet/test/soak"
)

func main() {
	// Each takes the arguments that follow its name, and returns an exit code.
	commands := map[string]func(args []string) int{
		"conformance": conformance.Main,
		"differ":      differ.Main,
		"bench":       bench.Main,
		"soak":        soak.Main,
		"hollow":      bench.Hollow,
		"demo":        demo,
	}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintf(os.Stderr, "usage: lab %s [-help]\n", strings.Join(slices.Sorted(maps.Keys(commands)), "|"))
		os.Exit(2)
	}
	os.Exit(commands[os.Args[1]](os.Args[2:]))
}
