//go:build linux

package service

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/sys/images"
)

// imageService serves the store.
type imageService struct {
	runtimeapi.UnimplementedImageServiceServer
	config Config
}

func convertImage(image images.Image) *runtimeapi.Image {
	converted := &runtimeapi.Image{Id: image.ID, RepoTags: image.Tags, RepoDigests: image.Digests, Size: image.Size}
	user, _, _ := strings.Cut(image.Config.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		converted.Uid = &runtimeapi.Int64Value{Value: uid}
	} else {
		converted.Username = user
	}
	return converted
}

// nameOf returns the tag that was asked for if the image has it, and else any name of the image's.
func nameOf(image images.Image, asked string) string {
	if name, err := reference.ParseDockerRef(asked); err == nil && slices.Contains(image.Tags, name.String()) {
		return name.String()
	}
	return slices.Concat(image.Tags, []string{image.ID})[0]
}

// digestOf prefers a digest in the repository that was asked for.
func digestOf(image images.Image, asked string) string {
	if name, err := reference.ParseDockerRef(asked); err == nil {
		if i := slices.IndexFunc(image.Digests, func(digest string) bool { return strings.HasPrefix(digest, name.Name()+"@") }); i >= 0 {
			return image.Digests[i]
		}
	}
	return slices.Concat(image.Digests, []string{image.ID})[0]
}

func (s imageService) ListImages(context.Context, *runtimeapi.ListImagesRequest) (*runtimeapi.ListImagesResponse, error) {
	stored, err := s.config.Images.List()
	reply := &runtimeapi.ListImagesResponse{}
	for _, image := range stored {
		reply.Images = append(reply.Images, convertImage(image))
	}
	return reply, err
}

func (s imageService) ImageStatus(_ context.Context, request *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	image, err := s.config.Images.Find(request.Image.GetImage())
	if errors.Is(err, images.ErrNotFound) {
		return &runtimeapi.ImageStatusResponse{}, nil
	}
	return &runtimeapi.ImageStatusResponse{Image: convertImage(image)}, err
}

func (s imageService) PullImage(ctx context.Context, request *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	var auth *images.Auth
	if a := request.Auth; a != nil {
		auth = &images.Auth{Username: a.Username, Password: a.Password, IdentityToken: a.IdentityToken, RegistryToken: a.RegistryToken}
	}
	name := request.Image.GetImage()
	var report func(images.Progress)
	if s.config.Pulling != nil {
		report = func(progress images.Progress) { s.config.Pulling(name, progress) }
	}
	image, err := s.config.Images.Pull(ctx, name, auth, report)
	if err == nil && s.config.Pulled != nil {
		s.config.Pulled(name, image)
	}
	return &runtimeapi.PullImageResponse{ImageRef: image.ID}, err
}

func (s imageService) RemoveImage(ctx context.Context, request *runtimeapi.RemoveImageRequest) (*runtimeapi.RemoveImageResponse, error) {
	// Whatever names it, CRI removes the image and not one of its tags.
	image, err := s.config.Images.Find(request.Image.GetImage())
	if err == nil {
		err = s.config.Images.Remove(ctx, image.ID)
	}
	if errors.Is(err, images.ErrNotFound) {
		err = nil
	}
	return &runtimeapi.RemoveImageResponse{}, err
}

func (s imageService) ImageFsInfo(context.Context, *runtimeapi.ImageFsInfoRequest) (*runtimeapi.ImageFsInfoResponse, error) {
	stored, err := s.config.Images.List()
	used := &runtimeapi.UInt64Value{}
	for _, image := range stored {
		used.Value += image.Size
	}
	return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: []*runtimeapi.FilesystemUsage{{
		Timestamp: time.Now().UnixNano(), FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: s.config.Images.Dir()}, UsedBytes: used,
	}}}, err
}
