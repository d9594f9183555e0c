//go:build linux

package bundle

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	defaultProfileName = "keelet-default"
	loadedProfiles     = "/sys/kernel/security/apparmor/profiles"
)

//go:embed apparmor.profile
var defaultProfile string

func (h Host) appArmorProfile(wanted *runtimeapi.SecurityProfile) (string, error) {
	switch {
	case wanted.GetProfileType() == runtimeapi.SecurityProfile_Unconfined, wanted == nil && h.DefaultAppArmor == nil:
		return "", nil
	case h.DefaultAppArmor == nil:
		return "", errors.New("appArmorProfile needs root, AppArmor and its program apparmor_parser")
	case wanted.GetProfileType() == runtimeapi.SecurityProfile_RuntimeDefault:
		return h.DefaultAppArmor()
	case !isLoaded(wanted.LocalhostRef):
		return "", fmt.Errorf("apparmor profile not found %s", wanted.LocalhostRef)
	}
	return wanted.LocalhostRef, nil
}

func isLoaded(name string) bool {
	list, _ := os.ReadFile(loadedProfiles) // Without it, none is.
	return strings.Contains("\n"+string(list), "\n"+name+" (")
}

// defaultAppArmor returns nil if profiles cannot be loaded here.
func defaultAppArmor() func() (string, error) {
	enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled") // A kernel may lack it.
	if _, err := os.Stat(loadedProfiles); err != nil || !strings.HasPrefix(string(enabled), "Y") {
		return nil
	}
	parser, err := exec.LookPath("apparmor_parser")
	if err != nil {
		if parser, err = exec.LookPath("/sbin/apparmor_parser"); err != nil {
			return nil
		}
	}
	var (
		mu sync.Mutex
		// An earlier release's profile is replaced once. A reload of the service may remove it later.
		replaced bool
	)
	return func() (string, error) {
		mu.Lock()
		defer mu.Unlock()
		if replaced && isLoaded(defaultProfileName) {
			return defaultProfileName, nil
		}
		load := exec.Command(parser, "--replace", "--skip-cache")
		load.Stdin = strings.NewReader(defaultProfile)
		if output, err := load.CombinedOutput(); err != nil {
			return "", fmt.Errorf("loading the default AppArmor profile: %w: %s", err, output)
		}
		replaced = true
		return defaultProfileName, nil
	}
}
