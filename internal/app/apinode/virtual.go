package apinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/internal/base/version"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/serve/server"
)

// Virtual describes a node that is not this machine. The public packages say what
// its fields mean, and its errors use their names.
type Virtual struct {
	Name     string
	API      *rest.Config
	Labels   map[string]string
	Taints   []v1.Taint
	Capacity v1.ResourceList
	IPs      []netip.Addr
	Server   *Server
	StateDir string
	Log      *slog.Logger
}

// Server says how a virtual node serves the HTTPS API.
type Server struct {
	Address           string
	CertFile, KeyFile string
	ClientCAFile      string
}

// Validate names everything that is wrong.
func (v *Virtual) Validate() error {
	var errs []error
	note := func(field, value string, causes ...string) {
		for _, cause := range causes {
			errs = append(errs, fmt.Errorf("%s: %q: %s", field, value, cause))
		}
	}
	pair := func(field, key, value string) {
		note(field, key, content.IsLabelKey(key)...)
		note(field, value, content.IsLabelValue(value)...)
	}
	note("Name", v.Name, content.IsDNS1123Subdomain(v.Name)...)
	if _, ok := v.Labels[v1.LabelHostname]; !ok && len(v.Name) > content.LabelValueMaxLength {
		note("Name", v.Name, "is too long for the label "+v1.LabelHostname)
	}
	for _, key := range slices.Sorted(maps.Keys(v.Labels)) {
		pair("Labels", key, v.Labels[key])
	}
	for _, taint := range v.Taints {
		pair("Taints", taint.Key, taint.Value)
		if e := taint.Effect; e != v1.TaintEffectNoSchedule && e != v1.TaintEffectPreferNoSchedule && e != v1.TaintEffectNoExecute {
			note("Taints", string(e), "want the effect NoSchedule, PreferNoSchedule or NoExecute")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.Capacity)) {
		note("Capacity", string(name), content.IsLabelKey(string(name))...)
		if amount := v.Capacity[name]; amount.Sign() < 0 {
			note("Capacity", string(name), "must not be negative")
		}
	}
	for _, ip := range v.IPs {
		if !ip.IsValid() || ip.IsUnspecified() {
			note("IPs", ip.String(), "is no address of a node")
		}
	}
	if v.API == nil {
		errs = append(errs, errors.New("no API server is given"))
	}
	if _, err := v.port(); err != nil {
		note("Server.Address", v.Server.Address, `want host:port, as in ":10250"`)
	}
	if s := v.Server; s != nil && (s.CertFile == "") != (s.KeyFile == "") {
		errs = append(errs, errors.New("give both Server.CertFile and Server.KeyFile, or neither"))
	}
	return errors.Join(errs...)
}

func (v *Virtual) port() (int32, error) {
	if v.Server == nil {
		return 0, nil
	}
	_, text, err := net.SplitHostPort(v.Server.Address)
	if err != nil {
		return 0, err
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, strconv.ErrRange
	}
	return int32(port), nil
}

// Connect returns a client with connections of its own. It reads the certificate
// files once, since client-go would watch them with a goroutine that has no end.
func (v *Virtual) Connect() (*kube.Client, error) {
	config := rest.CopyConfig(v.API)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, fmt.Errorf("the API server's credentials: %w", err)
	}
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	client, err := kube.New(config, v.Log)
	if err == nil {
		client.Limit(float64(config.QPS), cmp.Or(config.Burst, rest.DefaultBurst))
	}
	return client, err
}

// NodeConfig describes the Node object of a valid node.
func (v *Virtual) NodeConfig(client *kube.Client) node.Config {
	capacity := v1.ResourceList{
		v1.ResourceCPU: resource.MustParse("32"), v1.ResourceMemory: resource.MustParse("128Gi"),
		v1.ResourceEphemeralStorage: resource.MustParse("1Ti"), v1.ResourcePods: resource.MustParse("110"),
	}
	maps.Copy(capacity, v.Capacity.DeepCopy())
	port, _ := v.port()
	return node.Config{
		Description: node.Description{
			Name: v.Name, Labels: v.Labels, Taints: v.Taints, IPs: v.IPs, Port: port, Capacity: capacity, Allocatable: capacity,
			System: v1.NodeSystemInfo{
				KubeletVersion:  version.Kubernetes,
				OperatingSystem: cmp.Or(v.Labels[v1.LabelOSStable], "linux"),
				Architecture:    cmp.Or(v.Labels[v1.LabelArchStable], runtime.GOARCH),
			},
		},
		Client: client, Register: true,
		CheckEvery: 10 * time.Second, ReportEvery: 5 * time.Minute, LeaseDuration: 40 * time.Second, MaxImages: 50,
		Log: v.Log,
	}
}

// Listen completes a server's configuration and binds its port, which serve frees.
func (v *Virtual) Listen(client *kube.Client, config server.Config) (serve func(context.Context) error, _ error) {
	config.NodeName, config.Address, config.Log = v.Name, v.Server.Address, v.Log
	config.TLS = server.TLS{CertFile: v.Server.CertFile, KeyFile: v.Server.KeyFile, CertDir: filepath.Join(v.StateDir, "pki")}
	config.Auth = server.Auth{
		ClientCAFile: v.Server.ClientCAFile, Tokens: true, Reviewer: client,
		TokenTTL: 2 * time.Minute, AllowTTL: 5 * time.Minute, DenyTTL: 30 * time.Second,
	}
	cleanUp := func() {}
	if v.StateDir == "" && v.Server.CertFile == "" {
		dir, err := os.MkdirTemp("", "keelet-pki-")
		if err != nil {
			return nil, fmt.Errorf("making a serving certificate: %w", err)
		}
		config.TLS.CertDir, cleanUp = dir, func() { _ = os.RemoveAll(dir) }
	}
	api, err := server.New(config)
	if err != nil {
		cleanUp()
		return nil, err
	}
	return func(ctx context.Context) error {
		defer cleanUp()
		return api.Run(ctx)
	}, nil
}
