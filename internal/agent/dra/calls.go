package dra

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	drav1 "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/keelet/keelet/internal/core/claims"
)

const callTimeout = 45 * time.Second

func (m *Manager) prepare(ctx context.Context, client drav1.DRAPluginClient, a claims.Prepare) claims.Result {
	return m.call(ctx, a.Endpoint, drav1.DRAPlugin_NodePrepareResources_FullMethodName, func(ctx context.Context, answers map[types.UID]claims.Answer) error {
		response, err := client.NodePrepareResources(ctx, &drav1.NodePrepareResourcesRequest{Claims: claimsOf(a.Claims)})
		for uid, c := range response.GetClaims() {
			answer := claims.Answer{Error: c.GetError()}
			for _, d := range c.GetDevices() {
				answer.Devices = append(answer.Devices, claims.Device{
					Pool: d.GetPoolName(), Name: d.GetDeviceName(), ShareID: d.GetShareId(), Requests: d.GetRequestNames(), CDI: d.GetCdiDeviceIds(),
				})
			}
			answers[types.UID(uid)] = answer
		}
		return err
	})
}

func (m *Manager) unprepare(ctx context.Context, client drav1.DRAPluginClient, a claims.Unprepare) claims.Result {
	return m.call(ctx, a.Endpoint, drav1.DRAPlugin_NodeUnprepareResources_FullMethodName, func(ctx context.Context, answers map[types.UID]claims.Answer) error {
		response, err := client.NodeUnprepareResources(ctx, &drav1.NodeUnprepareResourcesRequest{Claims: claimsOf(a.Claims)})
		for uid, c := range response.GetClaims() {
			answers[types.UID(uid)] = claims.Answer{Error: c.GetError()}
		}
		return err
	})
}

func claimsOf(refs []claims.Ref) (all []*drav1.Claim) {
	for _, ref := range refs {
		all = append(all, &drav1.Claim{Namespace: ref.Namespace, Name: ref.Name, Uid: string(ref.UID)})
	}
	return all
}

func (m *Manager) call(ctx context.Context, to claims.Endpoint, method string, do func(context.Context, map[types.UID]claims.Answer) error) claims.Result {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began, answers := time.Now(), map[types.UID]claims.Answer{}
	err := do(ctx, answers)
	code := status.Code(err)
	m.config.Metrics.DRACalled(to.Driver, method, code, time.Since(began))
	result := resultOf(err)
	result.Claims, result.Unanswered = answers, code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Unavailable
	return result
}
