// Package profiling serves Go's profiles. It is apart from package server because
// net/http/pprof adds routes to the default mux of any program that links it, and
// server is part of the library.
package profiling

import (
	"net/http"
	"net/http/pprof"
	"runtime"
)

// Handler serves the paths under /debug/pprof/. With contention, the process records
// from now on where its goroutines block.
func Handler(contention bool) http.Handler {
	if contention {
		runtime.SetBlockProfileRate(1)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// Disable stops the sampling of allocations, which takes memory even if nobody asks.
func Disable() { runtime.MemProfileRate = 0 }
