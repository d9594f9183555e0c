// Command keelet is a Kubernetes node agent.
package main

import (
	"os"

	"github.com/keelet/keelet/backend/host"
	"github.com/keelet/keelet/internal/app/cli"
)

func main() {
	host.Supervise()
	os.Exit(cli.Main())
}
