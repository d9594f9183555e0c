// Command keelet is a Kubernetes node agent.
package main

import (
	"os"
	_ "time/tzdata" // For CronJobs on a machine without zone files. It is paged in only when it is read.

	"github.com/keelet/keelet/backend/host"
	"github.com/keelet/keelet/internal/app/cli"
	"github.com/keelet/keelet/internal/backends/oci"
	"github.com/keelet/keelet/internal/sys/runnet"
)

func main() {
	host.Supervise()
	oci.Supervise()
	runnet.Main()
	os.Exit(cli.Main())
}
