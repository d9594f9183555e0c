package drivers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/unixgrpc"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/core/volumes"
)

// csiTimeout is the kubelet's.
const csiTimeout = 2 * time.Minute

// CallObserver is told how a call to a CSI driver has ended. The method is gRPC's full name.
type CallObserver func(driver, method string, code codes.Code, took time.Duration)

// csiConn makes calls to a driver, each on a connection of its own. So an idle driver costs
// nothing, and one that has restarted is reached at once. Its errors are a [volumes.CallError].
type csiConn struct {
	grpc.ClientConnInterface
	name, endpoint string
	observe        CallObserver
}

func (h *Host) client(name, endpoint string) csi.NodeClient {
	return csi.NewNodeClient(csiConn{name: name, endpoint: endpoint, observe: h.config.Called})
}

// Invoke implements [grpc.ClientConnInterface]. No call of the node service is a stream.
func (c csiConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, csiTimeout)
	defer cancel()
	conn, err := unixgrpc.Dial(ctx, c.endpoint)
	if err != nil {
		return &volumes.CallError{Outcome: volumes.NotSent, Err: fmt.Errorf("the driver %s does not answer: %w", c.name, err)}
	}
	defer conn.Close()
	var trailer metadata.MD
	began := time.Now()
	err = conn.Invoke(ctx, method, request, reply, grpc.Trailer(&trailer))
	c.observe(c.name, method, status.Code(err), time.Since(began))
	if err == nil {
		return nil
	}
	// An error that the driver itself has sent comes with a trailer.
	return failureOf(err, len(trailer) > 0 && ctx.Err() == nil)
}

func failureOf(err error, answered bool) *volumes.CallError {
	failure := &volumes.CallError{Outcome: volumes.Refused, Err: err}
	switch code := status.Code(err); {
	case !answered || code == codes.Aborted: // That code says that another call is still running.
		failure.Outcome = volumes.Unanswered
	case code == codes.Canceled || code == codes.DeadlineExceeded || code == codes.Unavailable || code == codes.ResourceExhausted:
		failure.Outcome = volumes.Uncertain
	case code == codes.InvalidArgument || code == codes.OutOfRange || code == codes.NotFound:
		failure.Refusal = volumes.Infeasible
	case code == codes.FailedPrecondition:
		failure.Refusal = volumes.OnlyOffline
	}
	return failure
}

// didNothing reports whether an error says that the driver has changed nothing.
func didNothing(err error) bool {
	failure, ok := errors.AsType[*volumes.CallError](err)
	return ok && (failure.Outcome == volumes.NotSent || failure.Outcome == volumes.Refused)
}

// DescribeCSI fills in what the CSI driver at an endpoint says of itself.
func (h *Host) DescribeCSI(ctx context.Context, endpoint string, plugin *plugins.Plugin) error {
	client := h.client(plugin.Name, endpoint)
	info, err := client.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	if err != nil {
		return fmt.Errorf("NodeGetInfo: %w", err)
	}
	offered, err := client.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	if err != nil {
		return fmt.Errorf("NodeGetCapabilities: %w", err)
	}
	has := map[csi.NodeServiceCapability_RPC_Type]bool{}
	for _, capability := range offered.Capabilities {
		has[capability.GetRpc().GetType()] = true
	}
	plugin.NodeID, plugin.Limit, plugin.Topology = info.NodeId, info.MaxVolumesPerNode, info.AccessibleTopology.GetSegments()
	plugin.Driver = volumes.Driver{
		Endpoint:      endpoint,
		Stages:        has[csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME],
		Expands:       has[csi.NodeServiceCapability_RPC_EXPAND_VOLUME],
		Measures:      has[csi.NodeServiceCapability_RPC_GET_VOLUME_STATS],
		SetsGroup:     has[csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP],
		CountsWriters: has[csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER],
	}
	return nil
}

func capabilityOf(s volumes.Subject, o volumes.Options) *csi.VolumeCapability {
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: accessMode(o.Mode, s.Capabilities.CountsWriters)}}
	if s.Block {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
		return capability
	}
	mount := &csi.VolumeCapability_MountVolume{FsType: o.Spec.Spec.CSI.FSType, MountFlags: o.Flags}
	if o.Group != nil {
		mount.VolumeMountGroup = fmt.Sprint(*o.Group)
	}
	capability.AccessType = &csi.VolumeCapability_Mount{Mount: mount}
	return capability
}

func accessMode(mode v1.PersistentVolumeAccessMode, countsWriters bool) csi.VolumeCapability_AccessMode_Mode {
	switch {
	case mode == v1.ReadOnlyMany:
		return csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case mode == v1.ReadWriteMany:
		return csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case !countsWriters:
		return csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	case mode == v1.ReadWriteOncePod:
		return csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	}
	return csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
}
