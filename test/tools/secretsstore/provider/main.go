// Command provider serves the Secrets Store CSI driver. It gives each volume one file, "secret",
// with what the file that the parameter "path" names holds at that moment.
//
//	provider SOCKET
package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"

	"google.golang.org/grpc"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"
)

type provider struct {
	v1alpha1.UnimplementedCSIDriverProviderServer
}

func (provider) Version(context.Context, *v1alpha1.VersionRequest) (*v1alpha1.VersionResponse, error) {
	return &v1alpha1.VersionResponse{Version: "v1alpha1", RuntimeName: "lab", RuntimeVersion: "1.0.0"}, nil
}

func (provider) Mount(_ context.Context, r *v1alpha1.MountRequest) (*v1alpha1.MountResponse, error) {
	var attributes map[string]string
	if err := json.Unmarshal([]byte(r.Attributes), &attributes); err != nil {
		return nil, err
	}
	// A real provider logs in with this.
	if attributes["csi.storage.k8s.io/serviceAccount.tokens"] == "" {
		return nil, errors.New("the pod's token is missing")
	}
	content, err := os.ReadFile(attributes["path"])
	return &v1alpha1.MountResponse{
		ObjectVersion: []*v1alpha1.ObjectVersion{{Id: "secret", Version: fmt.Sprintf("%x", sha256.Sum256(content))}},
		Files:         []*v1alpha1.File{{Path: "secret", Mode: 0o644, Contents: content}},
	}, err
}

func main() {
	listener, err := net.Listen("unix", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	v1alpha1.RegisterCSIDriverProviderServer(server, provider{})
	log.Fatal(server.Serve(listener))
}
