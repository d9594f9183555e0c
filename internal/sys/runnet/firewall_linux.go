package runnet

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// firewallError says that the host's firewall drops forwarded packets unless a rule accepts
// them, as Docker and ufw set it up. No rule in a table of keelet's could overrule that.
type firewallError struct{ what, cure string }

func (e *firewallError) Error() string {
	return fmt.Sprintf("%s drops forwarded packets (install passt and restart the run, or run: %s)", e.what, e.cure)
}

// forwardingObstacle says why the host would not forward a run's packets. keelet changes
// neither cause, since both concern the whole machine.
func forwardingObstacle() error {
	if setting, _ := os.ReadFile("/proc/sys/net/ipv4/ip_forward"); strings.TrimSpace(string(setting)) != "1" {
		return errors.New("the host does not forward packets (run: sudo sysctl net.ipv4.ip_forward=1)")
	}
	if obstacle := droppingChain(); obstacle != nil {
		return obstacle
	}
	// The old iptables has tables of its own, which only its program reads.
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); slices.Contains(strings.Fields(string(tables)), "filter") {
		for _, program := range []string{"iptables-legacy", "iptables"} {
			if rules, _ := exec.Command(program, "-w", "1", "-S", "FORWARD").Output(); strings.Contains(string(rules), "-P FORWARD DROP") {
				return iptablesError(program)
			}
		}
	}
	return nil
}

func droppingChain() error {
	chains, err := forwardChains()
	if err != nil {
		return fmt.Errorf("reading the host's firewall: %w", err)
	}
	for _, c := range chains {
		switch chain := c.family + " " + c.table + " " + c.name; {
		case c.table == "firewalld":
			// Its policy accepts, and its last rule rejects.
			return &firewallError{"firewalld", "sudo firewall-cmd --zone=trusted --add-source=" + transitSubnet.String()}
		case c.drops && chain == "ip filter FORWARD":
			return iptablesError("iptables")
		case c.drops:
			return &firewallError{
				"the policy of the nftables chain " + chain,
				fmt.Sprintf(`sudo nft 'insert rule %[1]s iifname "%[2]s*" accept; insert rule %[1]s oifname "%[2]s*" accept'`, chain, hostVethPrefix),
			}
		}
	}
	return nil
}

func iptablesError(program string) error {
	return &firewallError{
		"the FORWARD policy of " + program,
		fmt.Sprintf("sudo %[1]s -I FORWARD -i %[2]s+ -j ACCEPT && sudo %[1]s -I FORWARD -o %[2]s+ -j ACCEPT", program, hostVethPrefix),
	}
}
